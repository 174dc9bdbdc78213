"""Opening several output files at once, each in the format that its ending names."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from fractions import Fraction
from pathlib import Path

from utt_deploy.errors import InputError
from utt_deploy.io.frames import Frame
from utt_deploy.io.results import CsvWriter, JsonLinesWriter, MotChallengeWriter, TextWriter
from utt_deploy.io.video_writer import VideoWriter
from utt_deploy.tracking.inputs import DEFAULT_FPS
from utt_deploy.tracking.tracks import Tracks

WRITERS: dict[str, Callable[[Path, float, Fraction], TextWriter | VideoWriter]] = {
    ".mp4": VideoWriter,
    ".txt": lambda path, *_: MotChallengeWriter(path),
    ".csv": lambda path, *_: CsvWriter(path),
    ".jsonl": lambda path, *_: JsonLinesWriter(path),
}


@contextmanager
def open_outputs(
    paths: Iterable[str | Path], *, fps: float = DEFAULT_FPS, pixel_aspect: Fraction = Fraction(1)
) -> Iterator[Callable[[Frame, Tracks], None]]:
    """Gives a function that writes a frame's tracks to every file. Existing files are replaced."""
    files = [Path(path) for path in paths]
    check_endings(files)
    check_writable(files)
    with ExitStack() as stack:
        writers = []
        for path in files:
            path.parent.mkdir(parents=True, exist_ok=True)
            writer = WRITERS[path.suffix.lower()](path, fps, pixel_aspect)
            writers.append(stack.enter_context(closing(writer)))

        def write(frame: Frame, tracks: Tracks) -> None:
            for writer in writers:
                writer.write(frame, tracks)

        yield write


def check_endings(outputs: Iterable[Path]) -> None:
    for path in outputs:
        if path.suffix.lower() not in WRITERS:
            raise InputError(f"output {path} must end in one of {', '.join(WRITERS)}")


def check_writable(outputs: Sequence[Path], inputs: Sequence[Path] = ()) -> None:
    """Refuse, before any file is touched, what would fail later or replace an input."""
    read, written = set(map(_identity, inputs)), set()
    for path in outputs:
        if (identity := _identity(path)) in read:
            raise InputError(f"output {path} is also an input")
        if identity in written:
            raise InputError(f"output {path} is given twice")
        written.add(identity)
        if path.is_dir():
            raise InputError(f"output {path} is a folder")
        nearest = next(place for place in (path, *path.resolve().parents) if place.exists())
        if nearest != path and not nearest.is_dir():
            raise InputError(f"cannot write {path}: {nearest} is not a folder")
        if not os.access(nearest, os.W_OK):
            raise InputError(f"cannot write {path}: no permission")


def _identity(path: Path) -> object:
    """The same for all names of one file."""
    return (path.stat().st_dev, path.stat().st_ino) if path.exists() else path.resolve()
