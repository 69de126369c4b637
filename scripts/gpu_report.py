"""Build, test and benchmark on this machine's GPU, and write gpu-report/report.md.

It needs PyTorch, CuPy and a C++ compiler. Anything else that is missing goes into gpu-report/site,
so the Python installation is left as it is. Each step has a deadline, and the report is rewritten
after every step.
"""

import argparse
import os
import shlex
import shutil
import signal
import subprocess
import sys
import time
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
NEEDED = {"PIL": "pillow"} | {
    name: name for name in ("onnx", "pytest", "safetensors", "scipy", "tqdm")
}
SELF_TEST = (
    "from shipdet_engine.kernels import cuda, selftest; print(selftest.check_kernels(cuda.Gpu()))"
)

Step = tuple[str, int, list[str]]  # title, deadline in seconds, command


def steps(folder: Path) -> list[Step]:
    """Their deadlines add up to under eight minutes; a step's spare time goes to the next."""
    python, ours = sys.executable, [sys.executable, "-m", "shipdet_engine"]
    install = [
        python,
        "-m",
        "pip",
        "install",
        "--quiet",
        "--upgrade",
        "--target",
        str(folder / "site"),
    ]
    missing = [package for module, package in NEEDED.items() if not find_spec(module)]
    offline = (
        ["--no-build-isolation"] if find_spec("scikit_build_core") and find_spec("pybind11") else []
    )
    backends = [f"--backend={name}" for name in ("tensorrt", "torch") if find_spec(name)]
    bench = [*ours, "bench", *backends, "--precision=fp16", "--batch=4"]
    sanitizer = shutil.which("compute-sanitizer") or "/usr/local/cuda/bin/compute-sanitizer"
    return [
        # NumPy is pinned to the one that this machine's PyTorch was built for.
        (
            "Libraries",
            20,
            [*install, *missing, f"numpy=={version('numpy')}"] if missing else [python, "-V"],
        ),
        ("Build", 30, [*install, "--no-deps", *offline, str(ROOT)]),
        ("Doctor", 110, [*ours, "doctor"]),
        (
            "GPU tests",
            60,
            [python, "-m", "pytest", "-q", "-m", "gpu", "tests/kernels", "tests/gpu"],
        ),
        ("Sanitizer", 15, [sanitizer, "--error-exitcode=1", python, "-c", SELF_TEST]),
        # Ours run alone first, so that a slow peer cannot cost those figures.
        ("Benchmark", 75, [*bench, "--sample=0", f"--json={folder}/alone.json"]),
        ("Beside the peers", 160, [*bench, f"--json={folder}/bench.json"]),
    ]


def run(command: list[str], seconds: float, site: Path) -> tuple[str, str]:
    paths = os.pathsep.join(filter(None, [str(site), os.environ.get("PYTHONPATH")]))
    try:
        process = subprocess.Popen(
            command,
            cwd=ROOT,
            env=os.environ | {"PYTHONPATH": paths, "PYTHONUNBUFFERED": "1"},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
        )
    except FileNotFoundError:
        return "not installed", ""
    try:
        output = process.communicate(timeout=seconds)[0]
        return "FAILED" if process.returncode else "passed", output
    except subprocess.TimeoutExpired:
        os.killpg(process.pid, signal.SIGKILL)  # the benchmark has processes of its own
        return "OUT OF TIME", process.communicate()[0]
    except KeyboardInterrupt:
        os.killpg(process.pid, signal.SIGKILL)
        raise


def write_report(folder: Path, planned: list[Step], patience: float) -> bool:
    report, deadline, passed = "# GPU report\n", time.monotonic(), True
    for title, seconds, command in planned:
        start, deadline = time.monotonic(), deadline + patience * seconds
        verdict, output = run(command, deadline - start, folder / "site")
        heading = f"{title}: {verdict} ({time.monotonic() - start:.0f} s)"
        print(heading, flush=True)
        report += f"\n## {heading}\n\n```\n$ {shlex.join(command)}\n{output}```\n"
        (folder / "report.md").write_text(report)
        passed &= verdict in ("passed", "not installed")
    return passed


def main() -> int:
    parser = argparse.ArgumentParser(description="Build, test and benchmark on this machine's GPU.")
    parser.add_argument("-o", "--output", type=Path, default=ROOT / "gpu-report", metavar="DIR")
    parser.add_argument("--patience", type=float, default=1, help="multiplies every deadline")
    options = parser.parse_args()
    probe = [sys.executable, "-c", "import cupy; cupy.cuda.runtime.getDevice()"]
    if subprocess.run(probe, capture_output=True, check=False).returncode:
        sys.exit(f"{sys.executable}: CuPy is not installed, or it sees no GPU")
    folder = options.output.resolve()
    folder.mkdir(parents=True, exist_ok=True)
    passed = write_report(folder, steps(folder), options.patience)
    print(folder / "report.md")
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
