"""Build, test and benchmark on this machine's GPU, and write gpu-report/report.md.

It needs PyTorch, CuPy and a C++ compiler. Anything else that is missing goes into gpu-report/site,
so the Python installation is left as it is. Each step has a deadline, and writes into the report
as it goes.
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
from typing import TextIO

ROOT = Path(__file__).resolve().parents[1]
NEEDED = {"PIL": "pillow"} | {
    name: name
    for name in ("filelock", "onnx", "pytest", "safetensors", "scipy", "threadpoolctl", "tqdm")
}
SELF_TEST = (
    "from shipdet_engine.kernels import cuda, selftest; print(selftest.check_kernels(cuda.Gpu()))"
)

Step = tuple[str, int, list[str]]  # title, deadline in seconds, command


def steps(folder: Path) -> list[Step]:
    """Their deadlines add up to under eight minutes; a step's spare time goes to the next."""
    python, ours = sys.executable, [sys.executable, "-m", "shipdet_engine"]
    install = [python, "-m", "pip", "install", "--quiet", "--upgrade", f"--target={folder}/site"]
    missing = [package for module, package in NEEDED.items() if not find_spec(module)]
    offline = (
        ["--no-build-isolation"] if find_spec("scikit_build_core") and find_spec("pybind11") else []
    )
    tests = [python, "-m", "pytest", "-v", "-m", "gpu"]
    sanitizer = shutil.which("compute-sanitizer") or "/usr/local/cuda/bin/compute-sanitizer"
    # NumPy is pinned to the one that this machine's PyTorch was built for.
    libraries = [*install, *missing, f"numpy=={version('numpy')}"] if missing else [python, "-V"]
    backends = [name for name in ("tensorrt", "torch") if find_spec(name)] or ["torch"]

    def bench(backend: str, name: str, *options: str) -> list[str]:
        fixed = f"--backend={backend}", "--precision=fp16", "--batch=4"
        return [*ours, "bench", *fixed, *options, f"--json={folder}/{backend}.{name}.json"]

    # What matters most comes first, and each timing needs at most one more large plan compiled.
    timings = [
        (
            f"{form} on {backend}",
            120 // len(backends),
            bench(backend, form.lower(), option, "--sample=0"),
        )
        for backend in backends
        for form, option in (("Dense", "--dense"), ("Screened", "--fast"))
    ]
    return [
        ("Libraries", 20, libraries),
        ("Build", 60, [*install, "--no-deps", *offline, str(ROOT)]),
        ("Kernels", 15, [*tests, "tests/kernels"]),
        ("Sanitizer", 15, [sanitizer, "--error-exitcode=1", python, "-c", SELF_TEST]),
        *timings,
        ("GPU tests", 55, [*tests, "tests/gpu"]),
        ("Doctor", 25, [*ours, "doctor"]),
        ("Beside the peers", 45, bench(backends[0], "peers", "--dense")),
    ]


def run(command: list[str], seconds: float, site: Path, report: TextIO) -> str:
    paths = os.pathsep.join(filter(None, [str(site), os.environ.get("PYTHONPATH")]))
    try:
        process = subprocess.Popen(
            command,
            cwd=ROOT,
            env=os.environ | {"PYTHONPATH": paths, "PYTHONUNBUFFERED": "1"},
            stdout=report,
            stderr=report,
            start_new_session=True,
        )
    except FileNotFoundError:
        return "not installed"
    try:
        return "FAILED" if process.wait(seconds) else "passed"
    except subprocess.TimeoutExpired:
        return "OUT OF TIME"
    finally:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)  # the benchmark has processes of its own
            process.wait()


def write_report(folder: Path, planned: list[Step], patience: float) -> bool:
    deadline, passed = time.monotonic(), True
    with (folder / "report.md").open("w", buffering=1) as report:
        report.write("# GPU report\n")
        for title, seconds, command in planned:
            start, deadline = time.monotonic(), deadline + patience * seconds
            report.write(f"\n## {title}\n\n```\n$ {shlex.join(command)}\n")
            verdict = run(command, deadline - start, folder / "site", report)
            outcome = f"{title}: {verdict} ({time.monotonic() - start:.0f} s)"
            print(outcome, flush=True)
            report.write(f"\n```\n\n{outcome}\n")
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
