import runpy
import sys
from pathlib import Path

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
