"""Export recipes: TOML files that hold options of `utt-export`."""

import sys
from pathlib import Path

from utt_deploy.errors import InputError

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

SETTINGS = {"precision": str, "calibrate": str, "max-views": int, "tensorrt": bool}
KINDS = {str: "text in quotes", int: "a whole number", bool: "true or false"}
MAX_BYTES = 1 << 20


def recipe_options(path: Path) -> list[str]:
    """The recipe as command-line options. A video is named from the recipe's own folder."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"it is larger than {MAX_BYTES >> 20} MiB")
        recipe = tomllib.loads(path.read_text("utf-8-sig"))
    except (OSError, ValueError) as error:
        raise InputError(f"{path} is not a TOML recipe in UTF-8: {error}") from error
    options = []
    for key, value in recipe.items():
        name = key.lower().replace("_", "-")
        if name not in SETTINGS:
            raise InputError(f"{path}: {key} is not one of {', '.join(SETTINGS)}")
        if type(value) is not SETTINGS[name]:
            raise InputError(f"{path}: {key} must be {KINDS[SETTINGS[name]]}, got {value!r}")
        if name == "tensorrt":
            options.append("--tensorrt" if value else "--no-tensorrt")
        else:
            options.append(f"--{name}={path.parent / str(value) if name == 'calibrate' else value}")
    return options
