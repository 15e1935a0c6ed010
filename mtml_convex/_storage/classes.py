"""Every class that a model file may hold, under its name in the format.

The names and fields here are the format. Nothing is ever imported by a name that a file gives.

- A term, variable or expression with a public name in `formulations` is stored as its arguments. It needs no line.
- Any other new class gets a line here. Both get a specimen in tests/storage/specimens.py, and each release adds a
  fixture of those: `python -m tests.storage.specimens tests/storage/fixtures/NAME`.
- A change to a class's fields needs a new `archive.VERSION` and a migration, which is a function in
  `migrations.MIGRATIONS` that rewrites the previous version's manifest and arrays.
- A new argument of a term or an estimator needs neither, if its default gives the old behaviour. Nor does a new
  field with such a default, if it is listed as `optional`.
"""

from collections.abc import Mapping
from importlib import import_module
from typing import Any

import numpy as np

from mtml_convex._storage import preprocessors
from mtml_convex._storage.declared import Declared, Grouping, public_class
from mtml_convex._storage.stored import Stored, UnknownName
from mtml_convex.formulations.errors import UnsupportedError
from mtml_convex.formulations.metrics.spanned import Compact, InSpan, Spanned, held
from mtml_convex.solvers.core.options import without_client

MODULE = "torch_module"
#: What an estimator may hold besides its arguments.
FITTED = frozenset(
    {"result_", "added_", "preprocessor_", "thresholds_", "n_features_in_", "feature_names_in_", "task_position_"}
    | {"centre_", "stream_", "table_", "calibration_", "choice_", "fits_", "added_fits_"}
    | {"apart_", "sample_weights_", "task_column_"}
)


class _Tasks(Stored):
    @property
    def fields(self) -> list[str]:
        return [
            "X",
            "members",
            "views",
            "feature_names",
            "image_shape",
            "aux",
            "groups",
            "task_column",
            "gaps",
            *super().fields,
        ]

    def build(self, state: Mapping[str, Any]) -> object:
        X = state["X"]
        X.flags.writeable = False
        gaps = state.get("gaps")
        if gaps is not None and not (
            gaps.table is X and X.shape == gaps.cells.shape == (len(X), *gaps.by_median.shape)
        ):
            raise ValueError("the missing cells do not fit their table")
        return super().build(state)


class _Spanned(Stored):
    def build(self, state: Mapping[str, Any]) -> object:
        basis, core, level = (state[field] for field in self.fields)
        if not all(isinstance(part, np.ndarray) and part.dtype.kind == "f" for part in (basis, core)):
            raise ValueError("a spanned matrix needs two arrays of floats")
        shape = basis.shape[:-2] or core.shape[:-2]
        if basis.ndim not in (2, 3) or core.ndim > 3 or core.shape != shape + basis.shape[-1:] * 2:
            raise ValueError(f"a basis of shape {basis.shape} does not fit a core of shape {core.shape}")
        if not (np.isfinite(core).all() and np.isfinite(level).all()):
            raise ValueError("a spanned matrix must be finite")
        if not np.allclose(basis.mT @ basis, np.eye(basis.shape[-1]) * basis.any(axis=-2, keepdims=True), 0, 1e-6):
            raise ValueError("a basis must be orthonormal")
        if np.shape(level) not in ((), core.shape[:-2]):
            raise ValueError(f"levels of shape {np.shape(level)} do not fit a core of shape {core.shape}")
        return super().build({**state, "level": level if np.ndim(level) else float(level)})


class _Ragged(Stored):
    def build(self, state: Mapping[str, Any]) -> object:
        stacks, positions = (state[field] for field in self.fields)
        if not stacks or not all(isinstance(stack, np.ndarray | Spanned) for stack in stacks):
            raise ValueError("a ragged stack needs stacks of matrices")
        if [stack.shape for stack in stacks] != [(len(part), *stacks[0].shape[-1:] * 2) for part in positions]:
            raise ValueError("the stacks of a ragged stack do not fit their positions")
        every = np.sort(np.concatenate(positions))
        if (every != np.arange(len(every))).any() or any((np.diff(part) <= 0).any() for part in positions):
            raise ValueError("a ragged stack must have each task once, in order")
        return super().build(state)


class _Compact(Stored):
    def build(self, state: Mapping[str, Any]) -> object:
        return Compact(vars(super().build(state))["held"])


class _Result(Stored):
    def build(self, state: Mapping[str, Any]) -> object:
        problem = state["problem"]
        for name, value in held(state["variables"] or {}).items():
            if isinstance(value, InSpan) and value.shape != problem.variables[name].shape(problem.tasks):
                raise ValueError(f"{name} has shape {value.shape}, which does not fit its problem")
        return super().build(state)


class _Preprocessor(Stored):
    """One of scikit-learn's, whose fields are its arguments and its documented attributes."""

    def resolve(self) -> type:
        return getattr(import_module(f"sklearn.{self.module}"), self.name)

    def state(self, value: object) -> dict[str, object]:
        return preprocessors.state_of(value)

    def build(self, state: Mapping[str, Any]) -> object:
        return preprocessors.restored(self.resolve(), state)


class _Estimator(Stored):
    """The arguments, and the fitted attributes. An argument added later takes its default in an older file."""

    def state(self, value: Any) -> dict[str, object]:
        if unknown := [name for name in vars(value) if name.endswith("_") and name not in FITTED]:
            raise UnsupportedError(f"A model file has no place for the attribute {unknown[0]!r}. Delete it first.")
        fitted = {name: part for name, part in vars(value).items() if name in FITTED}
        arguments = value.get_params(deep=False)
        if isinstance(options := arguments.get("solver_options"), Mapping):
            arguments["solver_options"] = without_client(options)
        return {"arguments": arguments, **fitted, **preprocessors.chosen_output(value)}

    def build(self, state: Mapping[str, Any]) -> object:
        fitted = dict(state)
        arguments = fitted.pop("arguments")
        value = self._unfitted(arguments)
        output = fitted.pop(preprocessors.OUTPUT, None)
        if unknown := [*(set(arguments) - set(value.get_params(deep=False))), *(set(fitted) - FITTED)]:
            raise UnknownName(f"{self.name}.{unknown[0]}")
        vars(value).update({name: arguments[name] for name in arguments if name in vars(value)} | fitted)
        return value if output is None else value.set_output(transform=output)

    def _unfitted(self, arguments: Mapping[str, Any]) -> Any:
        return self.resolve()()


class _Learner(_Estimator):
    """A `MetricLearner` whose recipe has been taken away, since that is code. It still predicts."""

    def state(self, value: Any) -> dict[str, object]:
        if value.recipe is not None:
            raise UnsupportedError(
                "A MetricLearner's recipe is code, and a function cannot be saved. Save it after "
                "set_params(recipe=None): it still predicts, and takes its recipe back from set_params."
            )
        return super().state(value)

    def _unfitted(self, arguments: Mapping[str, Any]) -> Any:
        return self.resolve()(**{**arguments, "recipe": None})


_F = "formulations."
_T = "formulations.terms."
_A = "formulations.atoms."

CLASSES: dict[str, Stored] = {
    # Data
    "labels": Stored(_F + "data.columns", "Labels", "codes classes"),
    "task": Stored(_F + "data.task", "Task", "name rows labels anchors candidates pairs similar triplets weights"),
    "tasks": _Tasks(_F + "data.tasks", "Tasks", optional="gaps"),
    "kernel_tasks": _Tasks(_F + "data.kernels", "KernelTasks", "maps", optional="gaps"),
    "kernel_map": Stored(_F + "data.kernels", "KernelMap", "kernel width landmarks means projection"),
    "table": _Tasks("_tables.table", "Table", "record", optional="gaps"),
    "gaps": Stored(_F + "data.gaps", "Gaps", "table cells by_median"),
    "table_record": Stored("_tables.record", "Record", "label task classes tasks columns reading notes"),
    "table_column": Stored("_tables.columns", "Column", "name kind reason categories unit fill"),
    "table_reading": Stored("_tables.reading", "Reading", "missing na not_na header decimal"),
    # The parts of the language that operators, functions and recipes make, and that have no public class
    "MatrixSum": Declared(_F + "metrics.expressions", "MatrixSum"),
    "Scaled": Declared(_F + "metrics.expressions", "Scaled"),
    "TaskScaled": Declared(_F + "metrics.expressions", "TaskScaled"),
    "Scalar": Declared(_F + "metrics.scalars", "Scalar"),
    "ScalarMultiple": Declared(_F + "metrics.scalars", "ScalarMultiple"),
    "ScalarTerm": Declared(_F + "metrics.scalars", "ScalarTerm"),
    "PairMeasures": Declared(_F + "metrics.pair_measures", "PairMeasures"),
    "ScalarValues": Declared(_F + "metrics.vectors", "ScalarValues"),
    "Entries": Declared(_A + "linear", "Entries"),
    "Maximum": Declared(_T + "sums", "Maximum"),
    "LoweredTerm": Declared(_T + "lowered", "LoweredTerm"),
    "AuxiliaryLoss": Declared(_T + "auxiliary", "AuxiliaryLoss"),
    "LikelihoodRatio": Declared(_T + "likelihood_ratio", "LikelihoodRatio"),
    "SimilarDistances": Declared(_T + "distances", "SimilarDistances"),
    "WorstTriplets": Declared(_T + "worst_triplets", "WorstTriplets"),
    "ScalarConstraint": Declared(_F + "term", "ScalarConstraint"),
    "MatrixInequality": Declared(_F + "metrics.expressions", "MatrixInequality"),
    "Weight": Declared(_F + "weight", "Weight"),
    "task_groups": Grouping(_F + "metrics.axes", "TaskGroups"),
    "row_groups": Grouping(_F + "metrics.axes", "RowGroups"),
    "trunk": Stored(_F + "metrics.trunk", "Trunk", "input_shape outputs keys variables trained built_in module"),
    # Problems and results
    "class_tree": Stored(_F + "data.class_tree", "ClassTree", "root children"),
    "hierarchy": Stored(_F + "hierarchy", "Hierarchy", "tasks tree k gamma0 gamma alpha beta push"),
    "problem": Stored(_F + "problem", "Problem", "tasks name metric variables terms constraints fixed"),
    "hinge_multipliers": Stored(_A + "comparisons", "HingeMultipliers", "task rows values reference"),
    "iterate": Stored("solvers.core.solution", "Iterate", "iteration seconds objective lower_bound"),
    "spanned": _Spanned(_F + "metrics.spanned", "Spanned", "basis core level"),
    "ragged": _Ragged(_F + "metrics.spanned", "Ragged", "stacks positions"),
    "compact": _Compact(_F + "metrics.spanned", "Compact", "held"),
    "result": _Result(
        "solvers.core.result",
        "Result",
        "problem status solver objective lower_bound variables multipliers terms history iterations seconds "
        "solver_status notes nodes",
    ),
    # Estimators
    "matrix_stream": Stored("solvers.classic.stream", "Stream", "step_size seed rows_seen slots current mean tallies"),
    "factor_stream": Stored("solvers.local.stream", "Stream", "names values sizes powers steps"),
    "mt_lmnn": _Estimator("_estimators", "MTLMNN"),
    "common_metric": _Estimator("_estimators", "CommonMetric"),
    "gpmtml": _Estimator("_estimators", "GPMTML"),
    "m2sl": _Estimator("_estimators", "M2SL"),
    "tml": _Estimator("_estimators", "TML"),
    "mtmcml": _Estimator("_estimators", "MTMCML"),
    "online_smdm": _Estimator("_estimators", "OnlineSMDM"),
    "mt_scml": _Estimator("_estimators", "MTSCML"),
    "hmml": _Estimator("_estimators", "HMML"),
    "tmtl": _Estimator("_estimators", "TMTL"),
    "mtmlcs": _Estimator("_estimators", "MTMLCS"),
    "cp_mtml": _Estimator("_estimators", "CPMTML"),
    "dmml": _Estimator("_estimators", "DMML"),
    "mtdcml": _Estimator("_estimators", "MTDCML"),
    "robust_mt_lmnn": _Estimator("_estimators", "RobustMTLMNN"),
    "clustered_mcml": _Estimator("_estimators", "ClusteredMCML"),
    "local_mt_lmnn": _Estimator("_estimators", "LocalMTLMNN"),
    "metric_learner": _Learner("_estimators", "MetricLearner"),
    "baseline": _Estimator("_compare.baselines", "Baseline"),
    "euclidean": _Estimator("_compare.baselines", "Euclidean"),
    "auto": _Estimator("_auto", "AutoMetric"),
    "auto_choice": Stored(
        "_auto.choice",
        "Choice",
        "scaling metric votes rows error error_alone lead cut_short prior scoring score score_unlearnt tested",
    ),
    "auto_tested": Stored("_auto.choice", "Tested", "folds rows owners weights right right_alone unknown"),
    "auto_prior": Stored("_auto.priors", "Prior", "concentration balanced outlying unit", optional="outlying unit"),
    "auto_discriminant": Stored("_auto.candidates", "Discriminant", "shrinkage floor"),
    "auto_local": Stored("_auto.rules", "Local", "width borrow aligned sharpness share"),
    "auto_ridge": Stored("_auto.rules", "Ridge", "width ridge borrow aligned sharpness share"),
    "auto_sparse": Stored("_auto.candidates", "Sparse", "penalty inner"),
    "auto_scaling": Stored("_auto.scaling", "Scaling", "standardised centre factors basis"),
    "auto_covariance": Stored("_auto.candidates", "Covariance", "pooling shrinkage"),
    "auto_convex": Stored("_auto.candidates", "Convex", "gamma0 gamma"),
    "vote": Stored("_estimators.neighbour_rules", "NeighbourRule", "width borrow aligned sharpness share"),
    # scikit-learn
    "standard_scaler": _Preprocessor("preprocessing", "StandardScaler"),
    "min_max_scaler": _Preprocessor("preprocessing", "MinMaxScaler"),
    "max_abs_scaler": _Preprocessor("preprocessing", "MaxAbsScaler"),
    "robust_scaler": _Preprocessor("preprocessing", "RobustScaler"),
    "normalizer": _Preprocessor("preprocessing", "Normalizer"),
    "pca": _Preprocessor("decomposition", "PCA"),
    "truncated_svd": _Preprocessor("decomposition", "TruncatedSVD"),
    "pipeline": _Preprocessor("pipeline", "Pipeline"),
    "simple_imputer": _Preprocessor("impute", "SimpleImputer"),
    "missing_indicator": _Preprocessor("impute", "MissingIndicator"),
    "one_hot_encoder": _Preprocessor("preprocessing", "OneHotEncoder"),
    "column_transformer": _Preprocessor("compose", "ColumnTransformer"),
    "column_selector": _Preprocessor("compose", "make_column_selector"),
    # A ColumnTransformer's "passthrough" is one with no function.
    "function_transformer": _Preprocessor("preprocessing", "FunctionTransformer"),
}

PREPROCESSORS = tuple(stored.name for stored in CLASSES.values() if isinstance(stored, _Preprocessor))


def stored_as(name: str) -> Stored:
    """How the class of this name in the format is stored."""
    stored = CLASSES.get(name) or public_class(name)
    if stored is None:
        raise UnknownName(name)
    return stored


def name_of(kind: type) -> str | None:
    """The format's name for exactly this class. A subclass has code of its own, and so has none."""
    for name, stored in CLASSES.items():
        if stored.name == kind.__name__ and stored.resolve() is kind:
            return name
    public = public_class(kind.__name__)
    return public.name if public is not None and public.resolve() is kind else None
