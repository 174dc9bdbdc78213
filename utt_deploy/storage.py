"""Where cached files live, and how files and folders appear whole or not at all."""

import hashlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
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


def locked(path: Path) -> AbstractContextManager:
    """Makes other processes wait, so that only one of them fills this file or folder."""
    from filelock import FileLock  # Slow to import, and most runs fill nothing.

    path.parent.mkdir(parents=True, exist_ok=True)
    return FileLock(f"{path}.lock")


class SealedFile:
    """A cached file that starts with a checksum of the rest, for readers that notice no damage."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def read(self) -> bytes:
        """Its content, or nothing if it is missing or damaged."""
        if not self.path.exists():
            return b""
        with self.path.open("rb") as file:
            digest, content = file.read(hashlib.sha256().digest_size), file.read()
        return content if hashlib.sha256(content).digest() == digest else b""

    def write(self, content: bytes) -> None:
        with staged(self.path) as partial, partial.open("wb") as file:
            file.writelines([hashlib.sha256(content).digest(), content])
