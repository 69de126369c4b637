"""Runs that are killed at random moments, and runs that share a folder."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

PROGRAM = Path(__file__).with_name("forked_runs.py")


@pytest.mark.parametrize("trial", ["kills", "four_at_once"])
def test_every_record_is_true_and_no_other_file_is_touched(toy_engine, tmp_path, trial):
    """In a new process, since one whose runtime has started threads cannot fork."""
    command = [sys.executable, PROGRAM, trial, toy_engine, tmp_path]
    facts = json.loads(subprocess.check_output(command, timeout=300))
    if trial == "kills":
        assert facts["kills"] == 200 and facts["while publishing"] >= 20
    else:
        assert facts["done"] == facts["scenes"] and facts["runs that worked"] > 1
