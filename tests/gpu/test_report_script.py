import argparse
import runpy
import sys
from pathlib import Path

from shipdet_engine.cli import bench

SCRIPT = runpy.run_path(str(Path(__file__).parents[2] / "scripts/gpu_report.py"))


def test_the_deadlines_add_up_to_under_eight_minutes(tmp_path):
    assert sum(seconds for _, seconds, _ in SCRIPT["steps"](tmp_path)) < 8 * 60


def test_a_step_that_hangs_or_fails_is_reported_and_the_rest_still_run(tmp_path):
    steps = [
        ("Hangs", 1, ["sh", "-c", "echo so far; sleep 100"]),
        ("Absent", 60, [str(tmp_path / "absent")]),
        ("Fails", 60, [sys.executable, "-c", "raise SystemExit('the cause')"]),
    ]
    assert not SCRIPT["write_report"](tmp_path, steps, 1)
    report = (tmp_path / "report.md").read_text()
    for text in ("Hangs: OUT OF TIME", "so far\n", "Absent: not installed", "Fails: FAILED"):
        assert text in report


def test_a_line_is_in_the_report_before_its_step_has_ended(tmp_path):
    reading = f"echo $((6 * 7))-early; grep -q 42-early {tmp_path}/report.md"
    assert SCRIPT["write_report"](tmp_path, [("Reads", 60, ["sh", "-c", reading])], 1)


def test_the_screen_is_timed_with_options_that_bench_takes(tmp_path):
    parser = argparse.ArgumentParser()
    bench.add_arguments(parser)
    commands = [command for *_, command in SCRIPT["steps"](tmp_path) if command[3:4] == ["bench"]]
    runs = [parser.parse_args(command[4:]) for command in commands]
    assert any(run.fast for run in runs) and len({run.json for run in runs}) == len(runs)
