#!/usr/bin/env bash
# The GPU tests and benchmark, in the active environment: scripts/gpu.sh [utt-bench options]
# With UTT_REQUIRE_GPU=1, or a list such as tensorrt,torch, a missing GPU is a failure.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
utt-doctor
python -m pytest -rs "$root/tests/test_gpu.py"
utt-bench --targets 1 20 200 --heights 1080 "$@"
