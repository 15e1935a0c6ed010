"""Finds and loads the real data sets, which are not part of the project."""

import os
from argparse import ArgumentParser
from pathlib import Path

import numpy as np


def default_folder() -> Path:
    return Path(os.environ.get("MTML_SHARED", Path(__file__).resolve().parents[2] / "shared")) / "data"


def add_data_argument(parser: ArgumentParser) -> None:
    parser.add_argument("--data", type=Path, default=default_folder(), help="the folder with the .npz data sets")


def load(name: str, folder: Path | None = None) -> dict[str, np.ndarray]:
    path = Path(folder or default_folder()) / f"{name}.npz"
    if not path.exists():
        raise SystemExit(f"{path} was not found. Pass --data with the folder that docs/data.md describes.")
    with np.load(path) as arrays:
        return dict(arrays)
