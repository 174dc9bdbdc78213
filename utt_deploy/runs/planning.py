"""From the names of folders, lists and streams to tasks, each with outputs of its own."""

import os
import re
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from utt_deploy.errors import InputError
from utt_deploy.io.addresses import is_address, shown
from utt_deploy.io.files import IMAGE_ENDINGS, VIDEO_ENDINGS
from utt_deploy.runs.following import Outputs

LIST_ENDINGS = (".txt", ".lst", ".list")
MAX_LIST_BYTES = 64 << 20
PLACEHOLDER = "{name}"
DEFAULT_FOLDER = Path("runs")
# The Ray address that starts a cluster on this machine.
LOCAL_CLUSTER = "local"


@dataclass(frozen=True)
class Task:
    source: str = field(repr=False)  # It may hold a password.
    name: str
    outputs: Outputs


def name_of(source: str) -> str:
    if is_address(source):
        return re.sub(r"[^\w.]+", "-", shown(source)).strip("-.")
    return Path(source).resolve().stem


def videos_in(source: str) -> dict[str, str] | None:
    """The sources of an archive folder or a list, with their names; None for any other source."""
    path = Path(source)
    if is_address(source):
        return None
    if path.is_dir():
        return _archive(path)
    return _listed(path) if path.is_file() and path.suffix.lower() in LIST_ENDINGS else None


def plan(sources: list[tuple[str, str]], pattern: Outputs) -> list[Task]:
    """A task for each source and name. Namesakes are numbered, whatever their letter case."""
    counts, tasks = Counter(name.casefold() for _, name in sources), []
    taken = {name for name, count in counts.items() if count == 1}
    for source, stem in sources:
        name, number = stem, 0
        while counts[stem.casefold()] > 1 and (not number or name.casefold() in taken):
            number += 1
            name = f"{stem}-{number}"
        taken.add(name.casefold())
        stats = pattern.stats and _named(pattern.stats, name)
        tasks.append(Task(source, name, Outputs([_named(p, name) for p in pattern.results], stats)))
    return tasks


def _named(path: Path, name: str) -> Path:
    if PLACEHOLDER in str(path):
        return Path(str(path).replace(PLACEHOLDER, name))
    return path.parent / name / path.name


def _archive(folder: Path) -> dict[str, str] | None:
    """A folder of frames may hold a stray video, and an archive a thumbnail for each of its own."""
    from natsort import natsorted  # It would slow the start for a video.

    names = [Path(name) for name in os.listdir(folder) if not name.startswith(".")]  # noqa: PTH208
    stems = {name.stem for name in names if name.suffix.lower() in VIDEO_ENDINGS}
    images = [n for n in names if n.suffix.lower() in IMAGE_ENDINGS and n.stem not in stems]
    if len(images) > max(len(stems), 1):
        return None
    videos, results = [], DEFAULT_FOLDER.resolve()
    for top, folders, files in os.walk(folder):
        folders[:] = [n for n in folders if n[0] != "." and Path(top, n).resolve() != results]
        videos += [Path(top, n) for n in files if n.lower().endswith(VIDEO_ENDINGS) and n[0] != "."]
    named = {str(one): str(one.relative_to(folder).with_suffix("")) for one in natsorted(videos)}
    return named or None


def _listed(path: Path) -> dict[str, str]:
    try:
        if path.stat().st_size > MAX_LIST_BYTES:
            raise ValueError(f"it is larger than {MAX_LIST_BYTES >> 20} MiB")
        lines = path.read_text("utf-8-sig").splitlines()
    except ValueError as error:
        raise InputError(f"{path} is not a list of videos in UTF-8: {error}") from error
    entries = [entry for line in lines if (entry := line.strip(" \t\"',;")) and entry[0] != "#"]
    sources = [
        one if is_address(one) else str(path.parent / Path(one).expanduser()) for one in entries
    ]

    def is_source(source: str) -> bool:
        # Unlike Path.exists, this does not fail on a line that is too long for a name.
        exists = os.path.lexists(source)
        return exists or is_address(source) or source.lower().endswith(VIDEO_ENDINGS)

    start = next((index for index, source in enumerate(sources) if is_source(source)), None)
    if start is None:
        raise InputError(f"{path} is not a video, nor a list with one on each line")
    # What stands above the first source is a title.
    return {source: name_of(source) for source in sources[start:]}
