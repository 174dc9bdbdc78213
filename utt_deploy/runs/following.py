"""One source, tracked from start to end into its output files."""

import itertools
import json
import math
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from utt_deploy import Frame, InputError, Model, Tracker, open_outputs, open_source
from utt_deploy.bundle import MANIFEST
from utt_deploy.io.frames import Source
from utt_deploy.storage import SHIPPED_WEIGHTS, file_sha256
from utt_deploy.tracking.inputs import picked_box


class Pick(NamedTuple):
    xywh: list[float]
    frame: int


class Outputs(NamedTuple):
    results: list[Path]
    stats: Path | None

    def within(self, folder: Path) -> "Outputs":
        """With the default results, in this folder."""
        return self._replace(results=[folder / "tracks.mp4", folder / "tracks.jsonl"])

    @property
    def paths(self) -> list[Path]:
        return [*self.results, self.stats] if self.stats else self.results


@dataclass(frozen=True)
class Settings:
    """`model` and `tracker` are the arguments of `Model` and `Tracker`."""

    model: dict[str, Any]
    tracker: dict[str, Any]
    picks: list[Pick]
    fps: float
    max_frames: int | None = None
    give_up_seconds: float = math.inf

    def open(self, name: str) -> Source:
        """The source. A bad box, or a file that does not start, shows before any output changes."""
        source = open_source(name, fps=self.fps, give_up_seconds=self.give_up_seconds)
        count = self.max_frames
        if not source.is_live:
            self.check_boxes(source.peek())
            stored = source.frame_count or sum(
                1 for _ in itertools.islice(source, self.last_pick + 1)
            )
            count = min(stored, count or stored)
        if count:
            self.check_length(count)
        return source

    @cached_property
    def model_hash(self) -> str | bool:
        """For a bundle named by an absolute path, or the shipped one. False if it is missing."""
        bundle = Path(self.model["bundle"])
        file = bundle / MANIFEST if bundle.is_absolute() else SHIPPED_WEIGHTS
        return file.is_file() and file_sha256(file)

    @property
    def last_pick(self) -> int:
        return max((pick.frame for pick in self.picks), default=0)

    def check_length(self, count: int) -> None:
        if self.last_pick >= count:
            raise InputError(
                f"a box is on frame {self.last_pick}, but the last frame is {count - 1}"
            )

    def check_boxes(self, first: Frame) -> None:
        for pick in self.picks:
            picked_box(first.image, None, pick.xywh)

    def new_tracker(self, model: Model, *, live: bool) -> Tracker:
        tracker = Tracker(model, live=live, **self.tracker)
        tracker.load_detector()
        return tracker


def follow(
    source: Source,
    tracker: Tracker,
    settings: Settings,
    outputs: Outputs,
    watch: Callable[[Frame], bool],
    started: float,
) -> dict[str, Any]:
    """Returns the statistics. `watch` sees each tracked frame, and says whether to go on."""
    count, seconds, is_seen = 0, 0.0, np.zeros(0, bool)
    with closing(frames := iter(source)):  # type: ignore[type-var]
        first = list(itertools.islice(frames, 1))
        for frame in first:
            settings.check_boxes(frame)
        writing = open_outputs(outputs.results, fps=source.fps, pixel_aspect=source.pixel_aspect)
        with writing as write:
            for frame in itertools.islice(itertools.chain(first, frames), settings.max_frames):
                for pick in settings.picks:
                    if pick.frame == frame.number:
                        tracker.add_target(frame.image, xywh=pick.xywh)
                before = time.perf_counter()
                tracks = tracker.update(frame.image, time_seconds=frame.time_seconds)
                count, seconds = count + 1, seconds + time.perf_counter() - before
                write(frame, tracks)
                # A byte for each ID, since a camera can run for weeks.
                if len(tracks) and tracks.ids[-1] >= len(is_seen):
                    is_seen = np.pad(is_seen, (0, tracks.ids[-1] + 1))
                is_seen[tracks.ids] = True
                if not watch(frame):
                    break
            else:
                if not source.is_live:  # A container can state more frames than it has.
                    settings.check_length(count)
    model = tracker.model
    stats = {
        "frames": count,
        "dropped": source.dropped,
        "tracks": int(is_seen.sum()),
        "track_seconds": seconds,
        "wall_seconds": time.perf_counter() - started,
        "backend": model.backend.name,
        "device": model.backend.device,
        "precision": model.precision,
        "detector": tracker.detector_name,
    }
    if outputs.stats:
        outputs.stats.parent.mkdir(parents=True, exist_ok=True)
        outputs.stats.write_text(json.dumps(stats, indent=1) + "\n", encoding="utf-8")
    return stats
