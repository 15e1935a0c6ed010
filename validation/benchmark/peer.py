"""Fits one peer's LMNN: `python peer.py metric-learn|pylmnn IN.npz OUT.npz`, in the peers' own environment."""

import sys
import time

import numpy as np


def main(peer: str, source: str, target: str) -> None:
    data = np.load(source)
    if peer == "metric-learn":
        from metric_learn import LMNN

        model = LMNN(n_neighbors=3)
    else:
        from pylmnn import LargeMarginNearestNeighbor

        model = LargeMarginNearestNeighbor(n_neighbors=3, random_state=0)
    started = time.perf_counter()
    model.fit(data["X"], data["y"])
    np.savez(target, seconds=time.perf_counter() - started, metric=model.components_.T @ model.components_)


if __name__ == "__main__":
    main(*sys.argv[1:])
