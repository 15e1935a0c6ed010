"""A model that the release saved reads new files as the release did.

The release made release/model.mtml with `mtml fit training.csv --label diagnosis --task ward`, and
release/read.json holds the `to_frame` of its own `read_table(file, like=model)`. Never make them again.
"""

import json
from pathlib import Path

import pytest

import mtml_convex as mc

FOLDER = Path(__file__).with_name("release")
READ = json.loads((FOLDER / "read.json").read_text())


@pytest.mark.filterwarnings("ignore::mtml_convex.DataWarning")
@pytest.mark.parametrize("name", READ)
def test_new_files_are_read_as_before(name):
    frame = mc.read_table(FOLDER / name, like=mc.load(FOLDER / "model.mtml")).to_frame()
    assert json.loads(frame.to_json(orient="values")) == READ[name]
