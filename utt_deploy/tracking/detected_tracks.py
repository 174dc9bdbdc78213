"""Objects that a detector found. The target transformer moves them on every frame.

A track is *tentative* until it is seen on a second frame, then *active*. It is *lost* while the
model or the detector cannot see it, and *removed* once it has been lost for too long.
"""

from collections.abc import Iterator

import numpy as np

from utt_deploy import boxes
from utt_deploy.detectors.detections import Detections
from utt_deploy.tracking.association import match
from utt_deploy.tracking.model import Model
from utt_deploy.tracking.table import Table, track_table

TENTATIVE, ACTIVE, LOST = range(3)

BIRTH_SCORE = 0.5
MATCH_IOU = 0.2
WEAK_MATCH_IOU = 0.45
SAME_OBJECT_IOU = 0.6
KEEP_PRESENCE, REVIVE_PRESENCE = 0.3, 0.7
# A track that the detector keeps missing has probably settled on the background.
MAX_MISSES, MAX_UNCONFIRMED_SECONDS = 2, 0.4
MAX_LOST_SECONDS = 2.0
SIZE_RATE = 0.2
VELOCITY_RATE = 0.3
DETECTION_TRUST = 0.7
TEMPLATE_RATE = 0.6
RECENT_SHARE, LOOK_RATE = 0.4, 0.3
MAX_LABEL_VOTES = 5.0
LOST_PENALTY = 0.9


class DetectedTracks:
    def __init__(self, model: Model, new_ids: Iterator[int], capacity: int) -> None:
        self.model, self.new_ids, self.capacity = model, new_ids, capacity
        self.table = track_table(
            model.look_shape,
            state=TENTATIVE,
            misses=0,
            label_votes=0.0,
            detected_at=0.0,
            seen_at=0.0,
        )
        self._has_detected = False

    def follow(self, frame: np.ndarray, frame_size: np.ndarray, now: float) -> None:
        """Move every track onto this frame."""
        table = self.table
        table.drop((table["state"] == LOST) & (now - table["seen_at"] > MAX_LOST_SECONDS))
        if not len(table):
            return
        table["xyxy"] += np.tile(table["velocity"], 2)
        # Only a detection can bring a stale track back, so the model need not look for it.
        held = self._refine(frame, np.flatnonzero(~self._is_stale(now)))
        was_tentative = table["state"] == TENTATIVE
        table["state"] = LOST
        table["state"][held], table["seen_at"][held] = ACTIVE, now
        inside = boxes.areas(boxes.clip(table["xyxy"], frame_size)) / boxes.areas(table["xyxy"])
        table.drop((inside < 0.3) | (was_tentative & (table["state"] == LOST)))
        table["xyxy"] = boxes.keep_in_reach(table["xyxy"], frame_size)
        self._lose_duplicates()

    def absorb(self, frame: np.ndarray, found: Detections, picked: Table, now: float) -> None:
        """Correct the tracks with a frame's detections, and start tracks for the new ones.

        The user's `picked` targets compete for the detections, so that none is tracked twice.
        """
        table = self.table
        watched = np.flatnonzero(picked["visible"])
        overlap = boxes.iou(np.concatenate([table["xyxy"], picked["xyxy"][watched]]), found.xyxy)
        similarity = overlap * np.where(found.scores >= BIRTH_SCORE, 1, overlap > WEAK_MATCH_IOU)
        similarity[: len(table)][table["state"] == LOST] *= LOST_PENALTY
        # A picked box may be only a part of the detected object, and then both are wanted.
        claims = similarity[len(table) :]
        claims[claims < WEAK_MATCH_IOU] = 0
        rows, columns = match(similarity, MATCH_IOU)
        is_ours = rows < len(table)
        unnamed = picked["label"] == "object"
        for row, column in zip(
            watched[rows[~is_ours] - len(table)], columns[~is_ours], strict=True
        ):
            if unnamed[row]:
                picked["label"][row] = str(found.labels[column])

        is_new = (found.scores >= BIRTH_SCORE) & ~(overlap[rows] > SAME_OBJECT_IOU).any(0)
        is_new[columns] = False
        table["misses"] += 1
        self._correct(frame, rows[is_ours], found[columns[is_ours]], now)
        table["state"][self._is_stale(now)] = LOST
        self._start(frame, found[is_new], now)
        self._has_detected = True

    def reportable(self, picked_xyxy: np.ndarray) -> np.ndarray:
        """Which tracks are active, and not on an object that the user's target is on."""
        active = self.table["state"] == ACTIVE
        if len(picked_xyxy) and active.any():
            active &= boxes.iou(self.table["xyxy"], picked_xyxy).max(1) < SAME_OBJECT_IOU
        return active

    def _refine(self, frame: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Let the model move these tracks from their predicted boxes; returns those it sees."""
        table = self.table
        expected, first, recent = (table[key][rows] for key in ("xyxy", "template", "recent_look"))
        templates = first + RECENT_SHARE * (recent - first)
        seen = self.model.locate(frame, expected, templates, search=False)

        needed = np.where(table["state"][rows] == LOST, REVIVE_PRESENCE, KEEP_PRESENCE)
        held = seen.presence >= needed
        trust = (seen.presence * held)[:, None]
        centre, extent = boxes.centres(expected), boxes.extents(expected)
        surprise = (boxes.centres(seen.xyxy) - centre) * trust
        extent = extent * (boxes.extents(seen.xyxy) / extent) ** (SIZE_RATE * trust)
        table["xyxy"][rows] = boxes.from_centres(centre + surprise, extent)
        table["velocity"][rows] += VELOCITY_RATE * surprise
        rate = (LOOK_RATE * trust[..., None]).astype(np.float32)
        table["recent_look"][rows] = recent + rate * (seen.looks - recent)
        table["score"][rows] = seen.presence
        return rows[held]

    def _correct(self, frame: np.ndarray, rows: np.ndarray, found: Detections, now: float) -> None:
        table = self.table
        trust = DETECTION_TRUST * np.minimum(found.scores / BIRTH_SCORE, 1)
        trust[table["state"][rows] == LOST] = 1
        table["xyxy"][rows] += trust[:, None] * (found.xyxy - table["xyxy"][rows])
        looks = self.model.embed(frame, table["xyxy"][rows], for_search=False)
        table["template"][rows] += TEMPLATE_RATE * (looks - table["template"][rows])
        table["recent_look"][rows] = looks
        # A running majority vote: one odd label does not rename a track.
        agrees = table["label"][rows] == found.labels
        votes = table["label_votes"][rows] + np.where(agrees, found.scores, -found.scores)
        table["label"][rows] = np.where(votes < 0, found.labels, table["label"][rows])
        table["label_votes"][rows] = np.minimum(np.abs(votes), MAX_LABEL_VOTES)
        table["score"][rows] = np.maximum(table["score"][rows], found.scores)
        table["state"][rows], table["misses"][rows] = ACTIVE, 0
        table["detected_at"][rows] = table["seen_at"][rows] = now

    def _start(self, frame: np.ndarray, found: Detections, now: float) -> None:
        found = found[np.argsort(-found.scores, kind="stable")]
        # Detectors sometimes give one object two boxes, or two classes.
        found = found[~np.triu(boxes.iou(found.xyxy, found.xyxy) > 0.8, 1).any(0)]
        found = found[: self.capacity - len(self.table)]
        if not len(found):
            return
        looks = self.model.embed(frame, found.xyxy, for_search=False)
        self.table.append(
            id=[next(self.new_ids) for _ in range(len(found))],
            xyxy=found.xyxy,
            score=found.scores,
            label=found.labels,
            label_votes=found.scores,
            template=looks,
            recent_look=looks,
            # The first frame has no earlier one to be confirmed by.
            state=TENTATIVE if self._has_detected else ACTIVE,
            detected_at=now,
            seen_at=now,
        )

    def _is_stale(self, now: float) -> np.ndarray:
        unconfirmed = now - self.table["detected_at"] > MAX_UNCONFIRMED_SECONDS
        return unconfirmed & (self.table["misses"] >= MAX_MISSES)

    def _lose_duplicates(self) -> None:
        """When two tracks end up on one object, the less sure one has lost its own."""
        table = self.table
        active = np.flatnonzero(table["state"] == ACTIVE)
        active = active[np.lexsort((-table["score"][active], table["misses"][active]))]
        xyxy = table["xyxy"][active]
        table["state"][active[np.triu(boxes.iou(xyxy, xyxy) > 0.8, 1).any(0)]] = LOST
