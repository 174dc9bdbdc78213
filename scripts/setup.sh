# Sourced by the other scripts: `setup EXTRAS` installs the project into .venv and activates it.
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

# A borrowed uv finds or downloads the Python of .python-version, which need not be the system's.
create_venv() (
    borrowed=$(mktemp -d)
    trap 'rm -rf "$borrowed"' EXIT
    cd "$borrowed"
    python3 -m venv .
    bin/python -m pip install --quiet uv
    bin/uv venv --quiet --seed --python "${PYTHON:-$(cat "$root/.python-version")}" "$root/.venv"
)

setup() {
    [ -x "$root/.venv/bin/python" ] || create_venv
    [ -x "$root/.venv/bin/uv" ] || "$root/.venv/bin/python" -m pip install --quiet uv
    export VIRTUAL_ENV="$root/.venv" PATH="$root/.venv/bin:$PATH"
    # The CPU build of ONNX Runtime would overwrite a GPU build that the user put here.
    local runtime=cpu
    if uv pip show --quiet onnxruntime-gpu 2>/dev/null; then runtime=gpu; fi
    (cd "$root" && uv pip install --editable ".[$runtime,$1]")
}
