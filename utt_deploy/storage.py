"""Where cached files live, and how files and folders appear whole or not at all."""

import hashlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import platformdirs

SHIPPED_MODEL = "utt-nano"
SHIPPED_WEIGHTS = Path(__file__).parent / "weights" / f"{SHIPPED_MODEL}.safetensors"


def cache_folder() -> Path:
    return Path(os.environ.get("UTT_CACHE") or platformdirs.user_cache_dir("utt-deploy"))


def file_sha256(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()


def short_hash(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


@contextmanager
def staged(destination: Path) -> Iterator[Path]:
    """A path to create a file or folder at, which replaces `destination` if the block succeeds."""
    destination = destination.resolve()
    destination.parent.mkdir(parents=True, exist_ok=True)
    scratch = Path(tempfile.mkdtemp(prefix=".partial-", dir=destination.parent))
    new, old = scratch / "new", scratch / "old"
    try:
        yield new
        # A rename cannot replace a folder that has files in it.
        if destination.is_dir():
            destination.rename(old)
        new.replace(destination)
    finally:
        if old.exists() and not destination.exists():
            old.rename(destination)
        shutil.rmtree(scratch)
