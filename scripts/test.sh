#!/usr/bin/env bash
# Run the tests: scripts/test.sh [pytest options]
set -euo pipefail
source "$(dirname "$0")/setup.sh"
setup export,eval,dev
cd "$root"
# PyTorch's threads would spin while they wait for a core that the other worker has.
OMP_NUM_THREADS=1 pytest --numprocesses 2 --dist loadgroup --no-loadscope-reorder "$@"
