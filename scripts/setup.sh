# Sourced by the other scripts: `setup EXTRAS` installs the project into .venv and activates it.
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

setup() {
    if [ ! -x "$root/.venv/bin/uv" ]; then
        "${PYTHON:-python3}" -m venv "$root/.venv"
        "$root/.venv/bin/python" -m pip install --quiet uv
    fi
    export VIRTUAL_ENV="$root/.venv" PATH="$root/.venv/bin:$PATH"
    # The CPU build of ONNX Runtime would overwrite a GPU build that the user put here.
    local runtime=cpu
    if uv pip show --quiet onnxruntime-gpu 2>/dev/null; then runtime=gpu; fi
    (cd "$root" && uv pip install --editable ".[$runtime,$1]")
}
