"""A slow detector beside the tracker, so that a live source's latency stays steady."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np

from utt_deploy import boxes
from utt_deploy.detectors.detections import Detections, Detector
from utt_deploy.tracking.association import match
from utt_deploy.tracking.detected_tracks import BIRTH_SCORE
from utt_deploy.tracking.sight import Sight
from utt_deploy.tracking.tracks import Tracks

SAME_TRACK_IOU = 0.4
# A late box that no track can carry is searched for, if it is sure enough to start one.
FOUND_PRESENCE, MAX_SEARCHES = 0.5, 32


class BackgroundDetector:
    """Answers None until the detector has finished an earlier frame, then gives that frame's boxes
    as they lie now. `tracks` gives the tracker's latest."""

    def __init__(self, detector: Detector, tracks: Callable[[], Tracks]) -> None:
        self.labels, self.default_interval = detector.labels, detector.default_interval
        self._detector, self._tracks = detector, tracks
        self._worker = ThreadPoolExecutor(1, "utt-detector")
        self._running: tuple[Future, Tracks] | None = None

    def detect(self, picture: Sight, index: int) -> Detections | None:
        if self._running is None:
            then, tracks = Sight(picture.model, picture.frame.copy()), self._tracks()
            self._running = self._worker.submit(self._work, then, index, tracks), tracks
            return None
        future, before = self._running
        if not future.done():
            return None
        self._running = None
        found, owners, new, looks = future.result()
        now, xyxy = self._tracks(), found.xyxy.copy()
        # Each box moves as its track has moved since.
        ids, old_rows, rows = np.intersect1d(before.ids, now.ids, return_indices=True)
        is_kept = np.isin(owners, ids)
        moves = now.xyxy[rows] - before.xyxy[old_rows]
        xyxy[is_kept] += moves[np.searchsorted(ids, owners[is_kept])]
        seen = picture.locate(xyxy[new], looks, search=True)
        xyxy[new] += np.tile(boxes.centres(seen.xyxy - xyxy[new]), 2)
        is_kept[new] = seen.presence >= FOUND_PRESENCE
        is_kept &= (boxes.extents(xyxy) > 0).all(1)
        return Detections(xyxy[is_kept], found.scores[is_kept], found.labels[is_kept])

    def _work(self, then: Sight, index: int, tracks: Tracks) -> tuple:
        """The detections, the ID of the track under each or 0, and the new ones and their looks."""
        found = (self._detector.detect(then, index) or Detections([])).inside(then.size)
        overlap = boxes.iou(tracks.xyxy, found.xyxy) * tracks.visible[:, None]
        rows, columns = match(overlap, SAME_TRACK_IOU)
        owners = np.zeros(len(found), np.int64)
        owners[columns] = tracks.ids[rows]
        new = np.flatnonzero((owners == 0) & (found.scores >= BIRTH_SCORE))
        new = new[np.argsort(-found.scores[new])[:MAX_SEARCHES]]
        return found, owners, new, then.embed(found.xyxy[new], for_search=True)
