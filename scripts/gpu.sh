#!/usr/bin/env bash
# The GPU tests and benchmark, in the active environment: scripts/gpu.sh [VIDEO [BUNDLE...]]
# With UTT_REQUIRE_GPU=1, or a list such as tensorrt,torch, a missing GPU is a failure.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
utt-doctor
python -m pytest -rs "$root/tests/test_gpu.py"
if [ $# -gt 0 ]; then
    python "$root/benchmarks/backends.py" "$@"
fi
