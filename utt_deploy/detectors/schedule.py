"""Which detector a tracker uses, on which frames, and for which classes."""

import difflib
import math
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np

from utt_deploy.backends import Backend
from utt_deploy.detectors.builtin import BuiltinDetector
from utt_deploy.detectors.coco import COCO_LABELS
from utt_deploy.detectors.detections import UNNAMED, Detections, Detector, Picture
from utt_deploy.detectors.hub import HubDetector
from utt_deploy.detectors.mot_file import MotFileDetector
from utt_deploy.errors import InputError
from utt_deploy.tracking.inputs import DEFAULT_FPS
from utt_deploy.tracking.model import Model

DEFAULT_DETECTOR = "facebook/detr-resnet-50"
# On a CPU it takes most of the time, so it waits this long if that is more than its usual frames.
CPU_INTERVAL_SECONDS, MAX_CPU_INTERVAL = 0.5, 15


class DetectionSchedule:
    def __init__(
        self,
        model: Model,
        source: str | Path | None,
        interval: int | None,
        classes: Iterable[str] | None,
        *,
        as_authors: bool = False,
        in_background: Callable[[Detector], Any] | None = None,
    ) -> None:
        if interval is not None and not (isinstance(interval, int | np.integer) and interval >= 1):
            raise InputError(f"the detection interval must be 1 or more frames, got {interval!r}")
        names = classes.split(",") if isinstance(classes, str) else classes or ()
        self._classes = {key for name in names if (key := _fold(name))}
        self._source, self._interval = source, interval
        self._detector: Detector | None = None
        # What it is, once it is loaded.
        self.name: str | None = None
        self._is_thrifty = False
        self._index, self._last_index = 0, -math.inf
        self._model, self._as_authors = model, as_authors
        self._in_background = in_background
        if source == "builtin" and not model.bundle.labels:
            raise InputError(f"{model.bundle.name} has no built-in detector")
        if source in ("auto", "builtin"):
            self._check_classes(model.bundle.labels or COCO_LABELS)
        elif source is not None:
            _check_source(source)

    def load(self) -> None:
        model, source = self._model, self._source
        if self._detector is None and source is not None:
            detector: Detector
            if source in ("auto", "builtin") and model.bundle.labels:
                model.load(["detector"])
                detector = BuiltinDetector(model.bundle.labels, by_person_score=self._as_authors)
                self.name = "builtin"
            else:
                self._is_thrifty = int8 = source == "auto" and model.backend.onnx_device == "cpu"
                source = DEFAULT_DETECTOR if source == "auto" else source
                detector = _open(source, model, int8=int8)
                self.name = str(source) + " in int8" * int8
            self._check_classes(detector.labels)
            is_slow = self._in_background and not isinstance(detector, MotFileDetector)
            self._detector = self._in_background(detector) if is_slow else detector  # type: ignore[misc]

    def accept(self, given: Detections | np.ndarray | None) -> Detections | None:
        """Check the caller's detections, and keep the wanted classes."""
        if given is None:
            return None
        return self._wanted(Detections.of(given))

    def detections(
        self,
        picture: Picture,
        given: Detections | None,
        *,
        frame_seconds: float = 1 / DEFAULT_FPS,
        is_urgent: bool = False,
        is_wanted: bool = False,
    ) -> Detections | None:
        """The next frame's objects: those `given`, the detector's if it is due, or None.

        An urgent run is an extra one. A wanted one is the next, up to half an interval early, so
        that the detector costs no more on average.
        """
        found = given
        if given is None:
            self.load()
        elif self._source == "auto" and self._detector is None:
            self._source = None  # The caller has a detector, so ours is never downloaded.
        if self._detector:
            every = self._interval or self._default_interval(self._detector, frame_seconds)
            due = self._last_index + every
            if given is None and (is_urgent or self._index >= due - every // 2 * is_wanted):
                detected = self._detector.detect(picture, self._index)
                found = None if detected is None else self._wanted(detected)
                if found is None and self._in_background:  # Ask on every frame until it answers.
                    self._last_index = -math.inf
            if found is not None:
                is_early = given is None and not is_urgent and self._index < due
                self._last_index = due if is_early else self._index
        self._index += 1
        return found

    def _default_interval(self, detector: Detector, frame_seconds: float) -> int:
        frames = round(min(CPU_INTERVAL_SECONDS / frame_seconds, MAX_CPU_INTERVAL))
        return max(detector.default_interval, frames * self._is_thrifty)

    def _wanted(self, found: Detections) -> Detections:
        if self._classes and len(found):
            labels = [_fold(label) for label in found.labels]
            is_unnamed = all(label.isdigit() or label == UNNAMED for label in labels)
            if is_unnamed and not any(name.isdigit() or name == UNNAMED for name in self._classes):
                raise InputError(
                    "classes are chosen by name, but these detections have no names; "
                    "pass Detections(xyxy, scores, labels)"
                )
            found = found[[label in self._classes for label in labels]]
        return found

    def _check_classes(self, labels: list[str]) -> None:
        known = list(dict.fromkeys(map(_fold, labels)))
        for name in sorted(self._classes.difference(known)):
            similar = difflib.get_close_matches(name, known, cutoff=0.6)
            hint = (
                f"did you mean {' or '.join(similar)}?" if similar else f"it has {', '.join(known)}"
            )
            raise InputError(f"the detector has no class {name!r}; {hint}")


def _fold(label: str) -> str:
    return " ".join(str(label).replace("_", " ").casefold().split())


def detector_kind(source: str | Path) -> str | None:
    path = Path(source)
    if path.is_dir():
        return "hub"
    return {".onnx": "yolo", ".txt": "rows", ".csv": "rows", ".tsv": "rows"}.get(
        path.suffix.lower()
    )


def _check_source(source: str | Path) -> None:
    is_hub_id = isinstance(source, str) and re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", source)
    if Path(source).exists():
        if detector_kind(source) is None:
            raise InputError(f"detector {source} is not an .onnx file, a det.txt or a model folder")
    elif detector_kind(source) or not is_hub_id:
        raise InputError(f"detector {source} does not exist, and is not an owner/name hub id")


def _open(source: str | Path, model: Model, *, int8: bool) -> Detector:
    """Trackers that share a model also share a detector, until its file changes."""
    path = Path(source)
    if detector_kind(source) == "rows":
        return MotFileDetector(path)
    files = sorted(path.glob("*.*")) if path.is_dir() else [path] * path.exists()
    key = str(source), int8, *((file.resolve(), file.stat().st_mtime_ns) for file in files)
    return model.shared(key, lambda: _load(source, model.backend, int8=int8))


def _load(source: str | Path, backend: Backend, *, int8: bool) -> Detector:
    if detector_kind(source) == "yolo":
        # Only this detector needs the onnx package, which is slow to import.
        from utt_deploy.detectors.yolo import YoloDetector

        return YoloDetector(Path(source), backend)
    return HubDetector(str(source), backend, int8=int8)
