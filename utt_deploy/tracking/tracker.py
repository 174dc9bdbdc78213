"""The tracker: one stream's user targets and detected tracks, under one set of IDs."""

import itertools
import logging
import math
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Literal, get_args

import numpy as np

from utt_deploy import boxes
from utt_deploy.backends import BackendName, Device
from utt_deploy.bundle import REFINER
from utt_deploy.detectors.detections import UNNAMED, Detections
from utt_deploy.detectors.schedule import DetectionSchedule
from utt_deploy.errors import InputError
from utt_deploy.storage import SHIPPED_MODEL
from utt_deploy.tracking.camera import Camera, Moment
from utt_deploy.tracking.detected_tracks import SAME_OBJECT_IOU, DetectedTracks
from utt_deploy.tracking.finder import Search
from utt_deploy.tracking.inputs import DEFAULT_FPS, BoxLike, picked_box, size_of
from utt_deploy.tracking.late import BackgroundDetector
from utt_deploy.tracking.model import Model
from utt_deploy.tracking.paper_targets import PaperTargets
from utt_deploy.tracking.paper_tracks import PaperTracks
from utt_deploy.tracking.sight import Sight
from utt_deploy.tracking.tracks import Tracks
from utt_deploy.tracking.user_targets import UserTargets

Mode = Literal["sot", "mot", "unified"]
Policy = Literal["default", "paper"]

MAX_TARGETS = 2000
MAX_COAST_SECONDS = 0.5

_SOURCES = np.array(["detector", "user"])

log = logging.getLogger(__name__)


class Tracker:
    """Follows objects through the frames of one video. Frames are BGR uint8, as in OpenCV.

    Args:
        model: "utt-nano", a bundle folder, or a `Model` that other trackers may share.
        mode: "sot" follows the targets that you add, "mot" all that is detected, "unified" both.
            The next three arguments have no effect in "sot" mode.
        detector: a Hugging Face model id or folder, a YOLOX or Ultralytics ONNX file, or a
            MOTChallenge det.txt. "builtin" is the model's own. "auto" is that or else DETR (in
            int8 on a CPU), unless you pass detections to `update` from the first frame on; None
            never detects.
        detect_every: frames from one run of the detector to the next. A larger number is faster,
            and slower to notice a new object. The default depends on the kind of detector.
        classes: names of the classes to track, in any letter case. The default is all.
        policy: "paper" crops and associates as the paper's authors do, to reproduce their results.
        search: when a picked target is looked for in the whole frame: while it is "lost", "always"
            or "never".
        live: run the detector beside the tracker, and carry its late boxes forward. No frame then
            waits for it, but the results depend on timing.
        backend, device: see `Model`.
    """

    def __init__(
        self,
        model: str | Path | Model = SHIPPED_MODEL,
        *,
        mode: Mode = "unified",
        detector: str | Path | None = "auto",
        detect_every: int | None = None,
        classes: Iterable[str] | None = None,
        policy: Policy = "default",
        search: Search = "lost",
        live: bool = False,
        backend: BackendName = "auto",
        device: Device = "auto",
    ) -> None:
        choices = ("mode", mode, Mode), ("policy", policy, Policy), ("search", search, Search)
        for name, value, kind in choices:
            if value not in get_args(kind):
                raise InputError(
                    f"{name} must be one of {', '.join(get_args(kind))}, got {value!r}"
                )
        if isinstance(model, Model) and (backend, device) != ("auto", "auto"):
            raise InputError("a Model already has its backend and device")
        if not isinstance(model, Model):
            model = Model(model, backend=backend, device=device)
        self.model, self.mode, self._is_paper = model, mode, policy == "paper"
        if mode == "sot":
            detector = None
        else:
            model.load(["deep_backbone", "detection_encoder"])
        can_search = model.has_search and not self._is_paper
        if search == "always" and not can_search:
            lacking = "the paper's policy" if model.has_search else model.bundle.name
            raise InputError(f"{lacking} has no global search")
        if mode != "mot" and not self._is_paper:
            model.load([REFINER])
        if can_search and mode != "mot" and search != "never":
            model.load(["identifier"])
            model.load_ahead("global_search")
        self._schedule = DetectionSchedule(
            model,
            detector,
            detect_every,
            classes,
            as_authors=self._is_paper,
            in_background=partial(BackgroundDetector, tracks=lambda: self.tracks) if live else None,
        )
        self._new_ids = itertools.count(1)
        self._picked = PaperTargets(model) if self._is_paper else UserTargets(model, search)
        self._detected = (
            PaperTracks(model, self._new_ids)
            if self._is_paper
            else DetectedTracks(model, self._new_ids, MAX_TARGETS)
        )
        if not model.has_presence and not self._is_paper:
            log.warning(
                "%s has no presence score: a picked target is always reported visible with score "
                "1, and a detected one until the detector misses it",
                model.bundle.name,
            )
        self._frame_size: np.ndarray | None = None
        self._camera = Camera()
        self._given_time: float | None = None
        self._now = 0.0

    def load_detector(self) -> None:
        """Download, export and load the detector now, which the first `update` otherwise does."""
        self._schedule.load()

    @property
    def detector_name(self) -> str | None:
        """What detects, once it is loaded; for example "facebook/detr-resnet-50 in int8"."""
        return self._schedule.name

    def add_target(
        self,
        frame: np.ndarray,
        *,
        xyxy: BoxLike | None = None,
        xywh: BoxLike | None = None,
        label: str | None = None,
    ) -> int:
        """Follow the object in a box of this frame, and return its ID.

        An object that is already tracked as a detection keeps its ID and label.
        """
        box, table = picked_box(frame, xyxy, xywh, clip=not self._is_paper), self._detected.table
        overlap = boxes.iou(box, table["xyxy"])[0] * self._detected.active()
        is_tracked = overlap.max(initial=0) >= SAME_OBJECT_IOU
        return self._pick(
            int(table["id"][overlap.argmax()]) if is_tracked else None, frame, box, label
        )

    def correct_target(
        self,
        target_id: int,
        frame: np.ndarray,
        *,
        xyxy: BoxLike | None = None,
        xywh: BoxLike | None = None,
    ) -> None:
        """Restart a track from a box of this frame. A detected track becomes a user's target."""
        self._pick(target_id, frame, picked_box(frame, xyxy, xywh, clip=not self._is_paper), None)

    def remove_target(self, target_id: int) -> None:
        """Stop following a track. If the detector finds the object again, it gets a new ID."""
        self._label_of(target_id)
        self._picked.remove(target_id)
        self._detected.table.drop(self._detected.table["id"] == target_id)

    def update(
        self,
        frame: np.ndarray,
        *,
        detections: Detections | np.ndarray | None = None,
        time_seconds: float | None = None,
    ) -> Tracks:
        """Track into the next frame.

        Args:
            detections: used in place of the detector on this frame; an array has rows of x1, y1,
                x2, y2 and, optionally, score and class number. None means that no detector ran,
                an empty array that it found nothing. `supervision.Detections` work too.
            time_seconds: when the frame was taken; by default 1/30 s after the last.
        """
        frame_size = self._check_size(frame)
        if detections is not None and self.mode == "sot":
            raise InputError("sot mode takes no detections; use unified mode")
        if time_seconds is None:
            time_seconds = 0.0 if self._given_time is None else self._given_time + 1 / DEFAULT_FPS
        elif not math.isfinite(time_seconds):
            raise InputError(f"time_seconds must be a finite number, got {time_seconds}")
        sight = Sight(self.model, frame)
        given = self._schedule.accept(detections)
        if not self._is_paper:
            self._camera.watch(sight.frame)
        # A clock that stalls or is set back must not stop the tracks, nor a pause fling them away.
        elapsed = 0.0 if self._given_time is None else time_seconds - self._given_time
        elapsed = elapsed if elapsed > 0 else 1 / DEFAULT_FPS
        if self.mode != "sot":
            (_, is_cut), is_unsure = self._camera.motion(), self._detected.are_unsure()
            found = self._schedule.detections(
                sight, given, frame_seconds=elapsed, is_urgent=is_cut, is_wanted=is_unsure
            )
        self._frame_size, self._given_time, self._now = (
            frame_size,
            time_seconds,
            self._now + elapsed,
        )
        moment = Moment(self._now, min(elapsed, MAX_COAST_SECONDS), self._camera)

        self._picked.follow(sight, moment)
        if self.mode != "sot":
            self._detected.update(sight, found, self._picked.table, moment)
        return self.tracks

    def _pick(
        self, target_id: int | None, frame: np.ndarray, box: np.ndarray, label: str | None
    ) -> int:
        if self.mode == "mot":
            raise InputError("mot mode has no user targets; use unified mode")
        frame_size = self._check_size(frame)
        if target_id is not None:
            known_as = self._label_of(target_id)
            label = label or known_as
            self.remove_target(target_id)
        elif len(self._picked.table) >= MAX_TARGETS:
            raise InputError(f"a tracker follows at most {MAX_TARGETS} user targets")
        else:
            target_id = next(self._new_ids)
        self._picked.put(target_id, Sight(self.model, frame), box, label or UNNAMED)
        self._frame_size = frame_size
        return target_id

    def _label_of(self, target_id: int) -> str:
        for table in (self._picked.table, self._detected.table):
            for label in table["label"][table["id"] == target_id]:
                return str(label)
        raise InputError(f"no track has ID {target_id!r}")

    def _check_size(self, frame: np.ndarray) -> np.ndarray:
        size, before = size_of(frame), self._frame_size
        if before is not None and size.tolist() != before.tolist():
            raise InputError(
                f"the frame is {size[0]:g} x {size[1]:g}, but earlier ones were "
                f"{before[0]:g} x {before[1]:g}; use one Tracker for each video"
            )
        return size

    @property
    def tracks(self) -> Tracks:
        """What the last `update` returned, with the targets added and removed since."""
        picked, detected = self._picked.table, self._detected.table
        names = "id", "xyxy", "score", "label"
        columns = [picked[name] for name in (*names, "visible")]
        if len(detected):
            shown = self._detected.active()
            if picked["visible"].any():
                overlaps = boxes.iou(detected["xyxy"], picked["xyxy"][picked["visible"]])
                shown &= overlaps.max(1) < SAME_OBJECT_IOU
            others = [*(detected[name][shown] for name in names), shown[shown]]
            columns = [np.concatenate(pair) for pair in zip(columns, others, strict=True)]
        order = columns[0].argsort()
        ids, xyxy, scores, labels, visible = (column.take(order, 0) for column in columns)
        if self._frame_size is not None and not self._is_paper:
            xyxy = boxes.clip(xyxy, self._frame_size)
        sources = _SOURCES.take(order < len(picked))
        xyxy, scores = xyxy.astype(np.float32), scores.astype(np.float32)
        return Tracks(ids, xyxy, scores, labels.astype(str), sources, visible)
