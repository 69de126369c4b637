#!/usr/bin/env bash
# Follows the Jetson commands of docs/deployment.md on any Linux machine, with a copy of PYTHON (a
# 3.10 in a prefix of its own) that has JetPack 6's pip, NumPy and SciPy as its system packages.
#
#     scripts/check_jetson_install.sh PYTHON
set -euo pipefail
cd "$(dirname "$0")/.."
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
unset PYTHONPATH

prefix=$("$1" -c 'import sys; assert sys.version_info[:2] == (3, 10); print(sys.base_prefix)')
mkdir "$work/system" "$work/clone"
tar -C "$prefix" -c --exclude site-packages --exclude test --exclude '*.a' bin include lib | tar -C "$work/system" -x
export PATH=$work/system/bin:$PATH SHIPDET_CACHE=$work/cache
python3 -m ensurepip >/dev/null
# The versions of Ubuntu 22.04.
python3 -m pip install --quiet --no-compile pip==22.0.2 packaging==21.3 numpy==1.21.5 scipy==1.8.0

git ls-files -z | xargs -0 cp --parents -t "$work/clone"
cd "$work/clone"
sed -n '/^## Jetson/,/^## [^J]/p' docs/deployment.md | grep -E '^(python3|\.venv/)' >commands
while read -r command; do
  echo "\$ $command"
  bash -c "$command" </dev/null
  # Ubuntu starts each new environment with its own pip.
  if [[ $command == *"-m venv"* ]]; then .venv/bin/pip install --quiet pip==22.0.2; fi
done <commands

# The system's compiled packages must still work beside what the page installed.
.venv/bin/python -W error -c 'from scipy import ndimage'
.venv/bin/python -c 'import numpy; numpy.save("chip.npy", numpy.random.poisson(20, (256, 256)).astype("u1"))'
.venv/bin/shipdet-engine bench chip.npy --sample 0
