#!/usr/bin/env bash
# Run the tests: scripts/test.sh [pytest options]
set -euo pipefail
source "$(dirname "$0")/setup.sh"
setup export,eval,dev
cd "$root"
pytest --numprocesses 2 --dist loadgroup "$@"
