"""The sweeps as the manual runs them: as `__main__` on several processes, where their functions are pickled whole."""

import json
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.sweep
@pytest.mark.parametrize("module", ["nasty_problems", "random_models"])
def test_a_sweep_judges_each_seed_on_two_processes(module, tmp_path):
    log = tmp_path / "log.jsonl"
    command = [sys.executable, "-m", f"validation.{module}", "--count", "2", "--jobs", "2", "--log", log]
    run = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert log.exists(), run.stderr
    records = map(json.loads, log.read_text(encoding="utf-8").splitlines())
    assert {record["seed"]: record.get("faults") for record in records} == {0: [], 1: []}
