"""Exporting into the cache on first use, in a child process so that this one never loads torch."""

import logging
import os
import re
import subprocess
import sys
from pathlib import Path
from typing import Literal

from utt_deploy.errors import BackendError, InputError
from utt_deploy.storage import cache_folder, locked, short_hash

# Raise one when the same source would now export to different graphs.
EXPORT_REVISIONS = {"bundle": 3, "detector": 2, "int8_detector": 1}

log = logging.getLogger(__name__)


def cached_export(
    kind: Literal["bundle", "detector", "int8_detector"], source: str, fingerprint: object
) -> Path:
    """The cached export of `source`; a different `fingerprint` gives a fresh one."""
    name = re.sub(r"[^\w.-]", "_", Path(source).name)[:60]
    key = short_hash(source, fingerprint, EXPORT_REVISIONS[kind])
    folder = cache_folder() / f"{kind}s" / f"{name}-{key}"
    if folder.is_dir():
        return folder
    with locked(folder):
        if not folder.is_dir():
            task = "the detector to int8" if kind == "int8_detector" else f"{source} to ONNX"
            log.info("exporting %s (first use only)", task)
            _export_in_child(kind, source, folder)
    return folder


def _export_in_child(kind: str, source: str, folder: Path) -> None:
    child = subprocess.run(
        [sys.executable, "-m", "utt_deploy.export", kind, source, str(folder.resolve())],
        capture_output=True,
        text=True,
        errors="replace",
        check=False,
        # `-m` imports from the working folder first, and the user's may hold anything.
        cwd=Path(__file__).parents[2],
        # D-FINE asserts on tensor values, which ONNX cannot express.
        env=os.environ | {"HF_HUB_DISABLE_TELEMETRY": "1", "TRANSFORMERS_DISABLE_TORCH_CHECK": "1"},
    )
    if child.returncode:
        lines = child.stderr.strip().splitlines() or [f"export ended with {child.returncode}"]
        raise (InputError if child.returncode == 2 else BackendError)(lines[-1])
