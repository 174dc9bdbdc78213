"""Objects that a detector found. The target transformer moves them on every frame.

A track is *tentative* until it is seen on a second frame and its detections are convincing, then
*active*. It is *lost* while the model or the detector cannot see it, and *removed* once it has
been lost for too long.
"""

from collections.abc import Iterator

import numpy as np

from utt_deploy import boxes
from utt_deploy.detectors.detections import UNNAMED, Detections
from utt_deploy.tracking.association import match
from utt_deploy.tracking.model import Model
from utt_deploy.tracking.sight import Sight
from utt_deploy.tracking.table import Table, track_table

TENTATIVE, ACTIVE, LOST = range(3)

# Each detection adds what its score has above DOUBTFUL_SCORE to a track's evidence, so one strong
# detection is convincing, and so are several middling ones in a row.
BIRTH_SCORE, DOUBTFUL_SCORE, STRONG_SCORE = 0.5, 0.4, 0.6
MATCH_IOU, WEAK_MATCH_IOU, SAME_OBJECT_IOU, DUPLICATE_IOU = 0.2, 0.45, 0.6, 0.8
LOST_MATCH_WEIGHT = 0.9
# The presence that a track needs: to stay, to come back, and after the detector has missed it.
KEEP_PRESENCE, REVIVE_PRESENCE, MISSED_PRESENCE = 0.4, 0.6, 0.9
# A track that the detector keeps missing is stale: it has probably settled on the background.
MAX_MISSES, MAX_UNCONFIRMED_SECONDS = 2, 0.25
MAX_LOST_SECONDS = 2.0
MIN_SHARE_IN_FRAME = 0.3
# How far each estimate moves towards one measurement.
SIZE_RATE, VELOCITY_RATE, DETECTION_RATE, TEMPLATE_RATE = 0.15, 0.15, 0.8, 0.2
CATCH_UP_RATE = 0.5
# Detections closer together than this repeat each other's errors, so they count for less.
INDEPENDENT_SECONDS = 0.3
MAX_LABEL_VOTES = 5.0


class DetectedTracks:
    def __init__(self, model: Model, new_ids: Iterator[int], capacity: int) -> None:
        self.model, self.new_ids, self.capacity = model, new_ids, capacity
        self.table = track_table(
            model.look_shape,
            state=TENTATIVE,
            evidence=0.0,
            misses=0,
            frames_unseen=0,
            label_votes=0.0,
            detected_at=0.0,
            seen_at=0.0,
        )
        self._has_detected = False

    def update(self, sight: Sight, found: Detections | None, picked: Table, now: float) -> None:
        self._follow(sight, now)
        if found is not None:
            self._absorb(sight, found.inside(sight.size), picked, now)

    def _follow(self, sight: Sight, now: float) -> None:
        """Move every track onto this frame."""
        table = self.table
        if not len(table):
            return
        table.drop(~self.active() & (now - table["seen_at"] > MAX_LOST_SECONDS))
        table["xyxy"] += np.tile(table["velocity"], 2)
        # Only a detection can bring a stale track back, so the model need not look for it.
        held = self._refine(sight, np.flatnonzero(~self._is_stale(now)))
        table["state"][self.active()] = LOST
        table["frames_unseen"] += 1
        self._mark_seen(held, now)
        inside = boxes.areas(boxes.clip(table["xyxy"], sight.size)) / boxes.areas(table["xyxy"])
        table.drop(inside < MIN_SHARE_IN_FRAME)
        table["xyxy"] = boxes.keep_in_reach(table["xyxy"], sight.size)
        # When two tracks end up on one object, the less sure one has lost its own.
        active = np.flatnonzero(self.active())
        active = active[np.lexsort((-table["score"][active], table["misses"][active]))]
        table["state"][active[_repeats_earlier(table["xyxy"][active])]] = LOST

    def _absorb(self, sight: Sight, found: Detections, picked: Table, now: float) -> None:
        """Correct the tracks with a frame's detections, and start tracks for the new ones.

        The user's `picked` targets compete for the detections, so that none is tracked twice.
        """
        table, count = self.table, len(self.table)
        watched = np.flatnonzero(picked["visible"])
        overlap = boxes.iou(np.concatenate([table["xyxy"], picked["xyxy"][watched]]), found.xyxy)
        similarity = overlap * ((found.scores >= STRONG_SCORE) | (overlap > WEAK_MATCH_IOU))
        # A detector may call one box a car and then a truck; a different box is another object.
        is_other_class = table["label"].astype(str)[:, None] != found.labels
        similarity[:count][is_other_class & (overlap[:count] < SAME_OBJECT_IOU)] = 0
        similarity[:count][table["state"] == LOST] *= LOST_MATCH_WEIGHT
        # A picked box may be only a part of the detected object, and then both are wanted.
        similarity[count:] *= overlap[count:] > WEAK_MATCH_IOU
        rows, columns = match(similarity, MATCH_IOU)
        is_ours = rows < count
        claimed = found[columns[~is_ours]]
        for row, label, score in zip(
            watched[rows[~is_ours] - count], claimed.labels, claimed.scores, strict=True
        ):
            if picked["label"][row] == UNNAMED and score >= BIRTH_SCORE:
                picked["label"][row] = str(label)

        is_new = (found.scores >= BIRTH_SCORE) & ~(overlap[rows] > SAME_OBJECT_IOU).any(0)
        is_new[columns] = False
        table["misses"] += 1
        self._correct(sight, rows[is_ours], found[columns[is_ours]], now)
        table.drop((table["state"] == TENTATIVE) & (table["misses"] > 0))
        table["state"][self._is_stale(now)] = LOST
        self._start(sight, found[is_new], now)
        self._has_detected = True

    def clear(self) -> None:
        self.table.drop(np.ones(len(self.table), bool))
        self._has_detected = False

    def active(self) -> np.ndarray:
        return self.table["state"] == ACTIVE

    def _refine(self, sight: Sight, rows: np.ndarray) -> np.ndarray:
        """Let the model move these tracks from their predicted boxes; returns those it sees."""
        table = self.table
        expected = table["xyxy"][rows]
        seen = sight.locate(expected, table["template"][rows], search=False)
        needed = np.where(table["state"][rows] == LOST, REVIVE_PRESENCE, KEEP_PRESENCE)
        held = seen.presence >= np.where(table["misses"][rows] > 0, MISSED_PRESENCE, needed)
        trust = (seen.presence * held)[:, None]
        centre, extent = boxes.centres(expected), boxes.extents(expected)
        surprise = (boxes.centres(seen.xyxy) - centre) * trust
        extent = extent * (boxes.extents(seen.xyxy) / extent) ** (SIZE_RATE * trust)
        table["xyxy"][rows] = boxes.from_centres(centre + surprise, extent)
        table["velocity"][rows] += VELOCITY_RATE * surprise
        if self.model.has_presence:
            table["score"][rows] = seen.presence
        return rows[held]

    def _correct(self, sight: Sight, rows: np.ndarray, found: Detections, now: float) -> None:
        table = self.table
        rate = DETECTION_RATE * np.minimum(found.scores / STRONG_SCORE, 1)
        # Where the model has not kept up, the detection alone gives place and speed.
        unseen = table["frames_unseen"][rows]
        rate[unseen > 0] = 1
        surprise = boxes.centres(found.xyxy) - boxes.centres(table["xyxy"][rows])
        gain = CATCH_UP_RATE * (unseen > 0) / np.maximum(unseen, 1)
        table["velocity"][rows] += gain[:, None] * surprise
        table["xyxy"][rows] += rate[:, None] * (found.xyxy - table["xyxy"][rows])
        looks = sight.embed(table["xyxy"][rows], for_search=False)
        novelty = np.clip((now - table["detected_at"][rows]) / INDEPENDENT_SECONDS, 0.1, 1)
        change = looks - table["template"][rows]
        # Only a model with a presence score was trained on mixed templates.
        is_mixed = self.model.has_presence
        table["template"][rows] += (
            TEMPLATE_RATE * novelty[:, None, None] * change if is_mixed else change
        )
        surplus = np.maximum(found.scores - DOUBTFUL_SCORE, 0)
        table["evidence"][rows] = np.maximum(table["evidence"][rows] + novelty * surplus, surplus)
        # A running majority vote: one odd label does not rename a track.
        agrees = table["label"][rows] == found.labels
        votes = table["label_votes"][rows] + np.where(agrees, found.scores, -found.scores)
        table["label"][rows] = np.where(votes < 0, found.labels, table["label"][rows])
        table["label_votes"][rows] = np.minimum(np.abs(votes), MAX_LABEL_VOTES)
        table["score"][rows] = np.maximum(table["score"][rows] * is_mixed, found.scores)
        table["misses"][rows], table["detected_at"][rows] = 0, now
        self._mark_seen(rows, now)

    def _start(self, sight: Sight, found: Detections, now: float) -> None:
        found = found[np.argsort(-found.scores, kind="stable")]
        # Detectors sometimes give one object two boxes, or two classes.
        found = found[~_repeats_earlier(found.xyxy)][: self.capacity - len(self.table)]
        if not len(found):
            return
        self.table.append(
            id=[next(self.new_ids) for _ in range(len(found))],
            xyxy=found.xyxy,
            score=found.scores,
            evidence=found.scores - DOUBTFUL_SCORE,
            label=found.labels,
            label_votes=found.scores,
            template=sight.embed(found.xyxy, for_search=False),
            detected_at=now,
            seen_at=now,
        )
        if not self._has_detected:  # The first objects have no earlier frame to be seen on.
            self._mark_seen(np.arange(len(found)), now)

    def _mark_seen(self, rows: np.ndarray, now: float) -> None:
        is_convincing = self.table["evidence"][rows] >= STRONG_SCORE - DOUBTFUL_SCORE
        self.table["state"][rows] = np.where(is_convincing, ACTIVE, TENTATIVE)
        self.table["seen_at"][rows], self.table["frames_unseen"][rows] = now, 0

    def _is_stale(self, now: float) -> np.ndarray:
        if not self.model.has_presence:  # Then only the detector can vouch for a track.
            return self.table["misses"] > 0
        unconfirmed = now - self.table["detected_at"] > MAX_UNCONFIRMED_SECONDS
        return unconfirmed & (self.table["misses"] >= MAX_MISSES)


def _repeats_earlier(xyxy: np.ndarray) -> np.ndarray:
    return np.triu(boxes.iou(xyxy, xyxy) > DUPLICATE_IOU, 1).sum(0) > 0
