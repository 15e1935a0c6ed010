"""The estimators' names on the command line. This imports nothing, so that help can list them at once."""

METHOD_NAMES = {
    "mt-lmnn": "MTLMNN",
    "common-metric": "CommonMetric",
    "gpmtml": "GPMTML",
    "m2sl": "M2SL",
    "tml": "TML",
    "mtmcml": "MTMCML",
    "online-smdm": "OnlineSMDM",
    "mt-scml": "MTSCML",
    "hmml": "HMML",
    "tmtl": "TMTL",
    "mtmlcs": "MTMLCS",
    "cp-mtml": "CPMTML",
    "dmml": "DMML",
    "mtdcml": "MTDCML",
    "robust-mt-lmnn": "RobustMTLMNN",
    "clustered-mcml": "ClusteredMCML",
}
