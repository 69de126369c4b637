#!/usr/bin/env bash
# Cross-compiles the host kernels for aarch64, and runs their tests on Debian's arm64 Python under
# QEMU. It needs Debian's g++-aarch64-linux-gnu and qemu-user, and writes only under FOLDER.
#
#     scripts/test_aarch64.sh [FOLDER]
set -euo pipefail
cd "$(dirname "$0")/.."
work=$(realpath -m "${1:-build/aarch64}")
root=$work/root

if [ ! -e "$work/fetched" ]; then
  mkdir -p "$work"/apt/{lists,archives}/partial "$root"
  touch "$work/apt/status"
  apt=(apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o APT::Sandbox::User="$(id -un)"
    -o Dir::State="$work/apt" -o Dir::State::status="$work/apt/status" -o Dir::Cache="$work/apt")
  "${apt[@]}" update
  "${apt[@]}" install --download-only --no-install-recommends python3 libpython3-dev libstdc++6
  for package in "$work"/apt/archives/*.deb; do dpkg-deb --extract "$package" "$root"; done
fi
python=(qemu-aarch64 -L "$root" "$root/usr/bin/python3")
version=$("${python[@]}" -c 'import sysconfig; print(sysconfig.get_python_version())')
if [ ! -e "$work/fetched" ]; then
  python3 -m pip install --quiet --no-compile --target "$work/site" --python-version "$version" \
    --only-binary :all: --platform manylinux_2_28_aarch64 --platform manylinux2014_aarch64 \
    filelock numpy onnx pillow pybind11 pytest safetensors scipy threadpoolctl tqdm
  touch "$work/fetched"
fi

rm -rf "$work/site/shipdet_engine"
cp -r src/shipdet_engine "$work/site"
kernels=$work/site/shipdet_engine/kernels
rm -f "$kernels"/*.so
# The options that decide the results are those of CMakeLists.txt.
aarch64-linux-gnu-g++ -O3 -std=c++17 -shared -fPIC -pthread -Wall -Wextra -ffp-contract=off \
  -fno-trapping-math -fvisibility=hidden -I"$work/site/pybind11/include" \
  -I"$root/usr/include/python$version" -idirafter "$root/usr/include" \
  "$kernels/src/host.cpp" -o "$kernels/_host.so"
PYTHONPATH=$work/site "${python[@]}" -m pytest -q -p no:cacheprovider tests/kernels -m 'not gpu' -k 'not stand-in'
