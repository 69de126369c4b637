"""The real libraries, as far as they go without a GPU."""

import importlib.util
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from shipdet_engine.kernels import _host, cuda

HERE = Path(__file__).parent
BINDINGS = Path(sys.prefix) / "tensorrt-bindings"  # `make test` puts them here


def differences(*pairs, libraries="", modules=""):
    found_in = f"{HERE.parent}:{modules}:{os.environ.get('PYTHONPATH', '')}"
    paths = {"LD_LIBRARY_PATH": str(libraries), "PYTHONPATH": found_in}
    command = [sys.executable, HERE / "compare_names.py", *pairs]
    return subprocess.check_output(command, env=os.environ | paths, text=True)


@pytest.mark.parametrize("version", ["10.3", "10.13", "11.4"])
def test_every_tensorrt_name_exists(version, tmp_path):
    if not (BINDINGS / version).is_dir():
        pytest.skip(f"no TensorRT {version} bindings")
    # The bindings import against libraries that define their symbols and do nothing.
    module = BINDINGS / version / "tensorrt_bindings" / "tensorrt.so"
    undefined = subprocess.check_output(["nm", "-D", "--undefined-only", module], text=True)
    symbols = re.findall(r" U ((?!_?Py)\w+)$", undefined, re.M)
    (tmp_path / "empty.c").write_text(
        "".join(f"void* {name}() {{ return 0; }}\n" for name in symbols)
    )
    for library in ("nvinfer", "nvinfer_plugin", "nvonnxparser"):
        target = tmp_path / f"lib{library}.so.{version.partition('.')[0]}"
        subprocess.run(["cc", "-shared", "-fPIC", tmp_path / "empty.c", "-o", target], check=True)
    assert (
        differences("tensorrt=tensorrt_bindings", libraries=tmp_path, modules=BINDINGS / version)
        == ""
    )


def test_every_cupy_name_exists():
    if importlib.util.find_spec("cupy") is None:
        pytest.skip("no CuPy")
    assert differences("cupy=cupy", "cupyx=cupyx") == ""


def test_the_comparison_notices_wrong_names_and_parameters():
    found = differences("cupy=numpy")
    assert "numpy.RawModule does not exist" in found and "numpy.unique" not in found


@pytest.mark.parametrize("architecture", ["sm_87", "sm_90", "sm_110", "sm_120"])
def test_every_kernel_compiles_with_nvrtc(architecture):
    core = pytest.importorskip("cuda.core")
    assert cuda.OPTIONS == ("--std=c++17", "--fmad=false")
    options = core.ProgramOptions(arch=architecture, std="c++17", fma=False)
    binary = core.Program(cuda.source_text(), "c++", options).compile(
        "cubin", name_expressions=cuda.KERNELS
    )
    assert all(binary.symbol_mapping[name] in binary.code for name in cuda.KERNELS)


def test_the_gpu_and_the_host_build_the_same_kernels():
    assert set(cuda.KERNELS) == {name for name in dir(_host) if not name.startswith("_")}
