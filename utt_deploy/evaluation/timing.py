"""Timing a model on this machine, stage by stage."""

import itertools
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from utt_deploy import Model, Tracker, boxes, open_source
from utt_deploy.backends import Job

WARM_FRAMES = 4
# A case ends early once it has taken this long, so that a slow backend does not take hours.
CASE_SECONDS, MIN_FRAMES = 1.5, 3


class TimedModel(Model):
    """Sums the `seconds` of each graph. A backend that runs whole jobs shows them as one stage."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.seconds: Counter[str] = Counter()
        new_job = self.backend.job

        def timed_job() -> Job:
            job = new_job()
            job.finish = self._timed("jobs", job.finish)  # type: ignore[method-assign]
            return job

        self.backend.job = timed_job  # type: ignore[method-assign]

    def call(self, job: Job, name: str, tensors: dict, *, keep: bool = False) -> dict:
        return self._timed(name, super().call)(job, name, tensors, keep=keep)

    def _timed(self, stage: str, function: Callable) -> Callable:
        def timed(*arguments: Any, **options: Any) -> Any:
            before = time.perf_counter()
            result = function(*arguments, **options)
            self.seconds[stage] += time.perf_counter() - before  # type: ignore[assignment]
            return result

        return timed


def sample_frames(video: Path | None, height: int, count: int) -> list[np.ndarray]:
    """The start of a video at this height and 16:9, or without one a pan over coloured blots."""
    size = round(height * 16 / 9), height
    if video:
        return [cv2.resize(f.image, size) for f in itertools.islice(open_source(video), count)]
    blots = np.random.default_rng(0).integers(0, 256, (36, 64, 3), np.uint8)
    picture = cv2.resize(blots, size, interpolation=cv2.INTER_NEAREST)
    return [np.roll(picture, number * height // 480, 1) for number in range(count)]


def random_boxes(frame: np.ndarray, count: int) -> np.ndarray:
    """Upright, a sixth of the frame high, and anywhere in it."""
    size = np.array(frame.shape[1::-1])
    corners = np.random.default_rng(0).uniform(0, 0.8, (count, 2)) * size
    return boxes.xywh_to_xyxy(
        np.hstack([corners, np.full((count, 2), size[1] / np.array([15, 6]))])
    )


def start_tracker(model: Model, mode: str, frame: np.ndarray, xyxy: np.ndarray) -> Callable:
    """The `update` of a tracker that follows these boxes, and has no detector."""
    tracker = Tracker(model, mode=mode, detector=None)  # type: ignore[arg-type]
    for box in xyxy if mode == "sot" else ():
        tracker.add_target(frame, xyxy=box)
    tracker.update(frame, detections=None if mode == "sot" else xyxy)
    return tracker.update


def time_frames(
    step: Callable, frames: list[np.ndarray], warmed: Callable[[], None] = lambda: None
) -> np.ndarray:
    """The milliseconds of each step after the first few, going to and fro through the frames."""
    order = itertools.cycle([*frames[1:], *frames[-2::-1]] or frames)
    deadline = time.perf_counter() + CASE_SECONDS
    for frame in itertools.islice(order, WARM_FRAMES):
        step(frame)
        if time.perf_counter() > deadline:
            break
    warmed()
    marks = [time.perf_counter()]
    while len(marks) <= MIN_FRAMES or marks[-1] < marks[0] + CASE_SECONDS:
        step(next(order))
        marks.append(time.perf_counter())
    return 1000 * np.diff(marks)


def time_case(model: TimedModel, mode: str, frames: list[np.ndarray], count: int) -> dict[str, Any]:
    step = start_tracker(model, mode, frames[0], random_boxes(frames[0], count))
    times = time_frames(step, frames, model.seconds.clear)
    stages = {name: 1000 * seconds / len(times) for name, seconds in model.seconds.items()}
    return {
        "frames": len(times),
        "mean_ms": float(times.mean()),
        "median_ms": float(np.median(times)),
        "p99_ms": float(np.percentile(times, 99)),
        "stages_ms": stages | {"python": float(times.mean()) - sum(stages.values())},
    }
