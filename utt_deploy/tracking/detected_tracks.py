"""Objects that a detector found. The target transformer moves them between detections.

A track is *tentative* until it is seen on a second frame and its detections are convincing, then
*active*. It is *lost* while the model or the detector cannot see it, and *removed* once it has
been lost for too long.
"""

from collections.abc import Iterator

import numpy as np

from utt_deploy import boxes
from utt_deploy.detectors.detections import UNNAMED, Detections
from utt_deploy.tracking.association import likeness, match, remoteness
from utt_deploy.tracking.camera import Moment
from utt_deploy.tracking.model import Model
from utt_deploy.tracking.rates import share
from utt_deploy.tracking.samples import SAMPLE_SHAPE, changes, sample_boxes
from utt_deploy.tracking.sight import Sight
from utt_deploy.tracking.table import Table, track_table

TENTATIVE, ACTIVE, LOST = range(3)

# Each detection adds what its score has above DOUBTFUL_SCORE to a track's evidence, so one strong
# detection is convincing, and so are several middling ones in a row.
BIRTH_SCORE, DOUBTFUL_SCORE, STRONG_SCORE = 0.5, 0.4, 0.6
WEAK_MATCH_IOU, SAME_OBJECT_IOU, DUPLICATE_IOU = 0.45, 0.6, 0.8
# A pair's affinity is its IoU, plus its likeness above NEUTRAL_LIKENESS, less its remoteness.
MIN_AFFINITY, NEUTRAL_LIKENESS, LIKENESS_WEIGHT, REMOTENESS_WEIGHT = 0.2, 0.2, 1.0, 0.5
# The presence that a track needs: to stay, to come back, and after the detector has missed it.
KEEP_PRESENCE, REVIVE_PRESENCE, MISSED_PRESENCE = 0.6, 0.7, 0.9
# A track that the detector keeps missing is stale: it has probably settled on the background.
MAX_MISSES, MAX_UNCONFIRMED_SECONDS = 2, 0.25
COVERED_IOU, COVERED_SECONDS = 0.4, 0.05
MAX_LOST_SECONDS = 6.0
MIN_SHARE_IN_FRAME = 0.5
# Time constants: of a track's size, velocity and look, and of a lost one's speed and place.
SIZE_SECONDS, VELOCITY_SECONDS, LOOK_SECONDS, COAST_SECONDS, PLACE_SECONDS = (
    0.25,
    0.5,
    1.2,
    1.5,
    1.5,
)
# How far a detection moves a box towards itself, and corrects the speed of one that was not seen.
DETECTION_RATE, CATCH_UP_RATE = 0.65, 0.5
# Detections closer together than this repeat each other's errors, so they count for less.
INDEPENDENT_SECONDS = 0.3
MAX_LABEL_VOTES = 5.0
# The detector is wanted early once the model has lost this share of the tracks.
UNSURE_SHARE = 0.1
# A track keeps its velocity without a glance for this long, unless its content changes this much.
MAX_REST_SECONDS, MAX_REST_CHANGE = 0.18, 0.3


class DetectedTracks:
    def __init__(self, model: Model, new_ids: Iterator[int], capacity: int) -> None:
        self.model, self.new_ids, self.capacity = model, new_ids, capacity
        self.table = track_table(
            model.look_shape,
            state=TENTATIVE,
            evidence=0.0,
            misses=0,
            covered_at=-np.inf,
            label_votes=0.0,
            detected_at=0.0,
            seen_at=0.0,
            glanced_at=-np.inf,
            sample=np.zeros(SAMPLE_SHAPE, np.float32),
        )
        self._has_detected = False

    def update(self, sight: Sight, found: Detections | None, picked: Table, moment: Moment) -> None:
        if moment.is_cut:
            self.table.drop(np.ones(len(self.table), bool))
            self._has_detected = False
        if len(self.table):
            # Detections are matched with fresh boxes, and only presence can vouch for a rest.
            self._follow(sight, moment, may_rest=found is None and self.model.has_presence)
        if found is not None:
            self._absorb(sight, found.inside(sight.size), picked, moment.now)

    def active(self) -> np.ndarray:
        return self.table["state"] == ACTIVE

    def are_unsure(self) -> bool:
        """Whether the model has lost many of the tracks that the detector last saw."""
        states = self.table["state"][self.table["misses"] == 0]
        return bool(np.count_nonzero(states == LOST) > UNSURE_SHARE * len(states))

    def _follow(self, sight: Sight, moment: Moment, *, may_rest: bool) -> None:
        """Move every track onto this frame."""
        table, (now, elapsed, _) = self.table, moment
        table.drop(~self.active() & (now - table["seen_at"] > MAX_LOST_SECONDS))
        table["xyxy"] += np.tile(table["velocity"] * elapsed + moment.jolt, 2)
        # Only a detection can bring a stale track back, so the model need not look for it.
        is_sought = ~self._is_stale(now)
        rests = is_sought & (may_rest and self._is_unchanged(sight.frame, now))
        carried = np.flatnonzero(rests & self.active())
        held = self._refine(sight, np.flatnonzero(is_sought & ~rests), moment)
        table["state"][self.active()] = LOST
        self._mark_seen(np.concatenate([carried, held]), now)
        table["velocity"][~self.active()] *= 1 - share(elapsed, COAST_SECONDS)
        table.drop(boxes.share_inside(table["xyxy"], sight.size) < MIN_SHARE_IN_FRAME)
        table["xyxy"] = boxes.keep_in_reach(table["xyxy"], sight.size)
        # When two tracks end up on one object, the less sure one has lost its own.
        active = np.flatnonzero(self.active())
        active = active[np.lexsort((-table["score"][active], table["misses"][active]))]
        table["state"][active[_repeats_earlier(table["xyxy"][active])]] = LOST

    def _is_unchanged(self, frame: np.ndarray, now: float) -> np.ndarray:
        """Whether each predicted box shows what the track's box showed at a recent glance."""
        table = self.table
        is_same = now - table["glanced_at"] < MAX_REST_SECONDS
        samples = sample_boxes(frame, table["xyxy"][is_same])
        is_same[is_same] = changes(table["sample"][is_same], samples) < MAX_REST_CHANGE
        return is_same

    def _refine(self, sight: Sight, rows: np.ndarray, moment: Moment) -> np.ndarray:
        """Let the model move these tracks from their predicted boxes; returns those it sees."""
        if not len(rows):
            return rows
        table = self.table
        last = np.maximum(table["glanced_at"][rows], table["detected_at"][rows])[:, None]
        elapsed = np.minimum(moment.now - last, moment.elapsed + MAX_REST_SECONDS)
        expected = table["xyxy"][rows]
        seen = sight.locate(expected, table["template"][rows], search=False)
        needed = np.where(table["state"][rows] == LOST, REVIVE_PRESENCE, KEEP_PRESENCE)
        held = seen.presence >= np.where(table["misses"][rows] > 0, MISSED_PRESENCE, needed)
        trust = (seen.presence * held)[:, None]
        centre, extent = boxes.centres(expected), boxes.extents(expected)
        surprise = (boxes.centres(seen.xyxy) - centre) * trust
        growth = boxes.extents(seen.xyxy) / extent
        extent = extent * growth ** (share(elapsed, SIZE_SECONDS) * trust)
        table["xyxy"][rows] = boxes.from_centres(centre + surprise, extent)
        table["velocity"][rows] += surprise / (elapsed + VELOCITY_SECONDS)
        if self.model.has_presence:
            table["score"][rows] = seen.presence
            table["sample"][rows] = sample_boxes(sight.frame, table["xyxy"][rows])
        table["glanced_at"][rows] = moment.now
        return rows[held]

    def _absorb(self, sight: Sight, found: Detections, picked: Table, now: float) -> None:
        """Correct the tracks with a frame's detections, and start tracks for the new ones.

        The user's `picked` targets compete for the detections, so that none is tracked twice.
        """
        table, count = self.table, len(self.table)
        is_clear = found.scores >= BIRTH_SCORE
        looks = np.zeros((len(found), *self.model.look_shape), np.float32)
        looks[is_clear] = sight.embed(found.xyxy[is_clear], for_search=False)
        watched = np.flatnonzero(picked["visible"])
        overlap = boxes.iou(np.concatenate([table["xyxy"], picked["xyxy"][watched]]), found.xyxy)
        # A picked box may be only a part of the detected object, and then both are wanted.
        claims = (overlap[count:] + LIKENESS_WEIGHT / 2) * (overlap[count:] > WEAK_MATCH_IOU)
        affinity = self._affinity(found, looks, overlap[:count], now)
        rows, columns = match(np.concatenate([affinity, claims]), MIN_AFFINITY)
        is_ours = rows < count
        for row, column in zip(watched[rows[~is_ours] - count], columns[~is_ours], strict=True):
            if picked["label"][row] == UNNAMED and is_clear[column]:
                picked["label"][row] = str(found.labels[column])

        is_new = is_clear & ~(boxes.iou(found.xyxy[columns], found.xyxy) > SAME_OBJECT_IOU).any(0)
        is_new[columns] = False
        table["misses"] += 1
        ours = columns[is_ours]
        self._correct(rows[is_ours], found[ours], looks[ours], now)
        table.drop((table["state"] == TENTATIVE) & (table["misses"] > 0))
        # A missed track on top of a detection of its class has slid onto it, or is hidden by it.
        on_top = (boxes.iou(table["xyxy"], found.xyxy) > COVERED_IOU) & self._same_class(found)
        table["covered_at"][(table["misses"] > 0) & on_top[:, is_clear].any(1)] = now
        table["state"][self._is_stale(now)] = LOST
        self._start(found[is_new], looks[is_new], now)
        self._has_detected = True

    def _affinity(
        self, found: Detections, looks: np.ndarray, overlap: np.ndarray, now: float
    ) -> np.ndarray:
        table = self.table
        is_clear = found.scores >= BIRTH_SCORE
        affinity = overlap * (1 - share(now - table["seen_at"], PLACE_SECONDS))[:, None]
        # What the paper's model makes of a look has not been measured.
        if self.model.has_presence:
            alike = likeness(table["template"], looks) - NEUTRAL_LIKENESS
            remote = remoteness(table["xyxy"], found.xyxy, now - table["detected_at"])
            affinity += (LIKENESS_WEIGHT * alike - REMOTENESS_WEIGHT * remote) * is_clear
        # A weak detection can only confirm a box, and a detector may call one box a car and then a
        # truck. With a different box, either is another object.
        affinity[~is_clear & (overlap < WEAK_MATCH_IOU)] = 0
        affinity[~self._same_class(found) & (overlap < SAME_OBJECT_IOU)] = 0
        return affinity

    def _same_class(self, found: Detections) -> np.ndarray:
        return self.table["label"].astype(str)[:, None] == found.labels

    def _correct(self, rows: np.ndarray, found: Detections, looks: np.ndarray, now: float) -> None:
        table = self.table
        rate = DETECTION_RATE * np.minimum(found.scores / STRONG_SCORE, 1)
        # Where the model has not kept up, the detection alone gives place and speed.
        unseen = now - table["seen_at"][rows]
        is_off = (unseen > 0) | (boxes.paired_iou(found.xyxy, table["xyxy"][rows]) < WEAK_MATCH_IOU)
        rate[is_off] = 1
        surprise = boxes.centres(found.xyxy) - boxes.centres(table["xyxy"][rows])
        gain = CATCH_UP_RATE * (unseen > 0) / np.maximum(unseen, 1e-2)
        table["velocity"][rows] += gain[:, None] * surprise
        table["xyxy"][rows] += rate[:, None] * (found.xyxy - table["xyxy"][rows])
        since = np.clip(now - table["detected_at"][rows], 0.03, INDEPENDENT_SECONDS)
        # Only a model with a presence score was trained on mixed templates.
        is_mixed = self.model.has_presence
        learnt = (found.scores >= BIRTH_SCORE) * (share(since, LOOK_SECONDS) if is_mixed else 1)
        table["template"][rows] += learnt[:, None, None] * (looks - table["template"][rows])
        surplus = np.maximum(found.scores - DOUBTFUL_SCORE, 0)
        evidence = table["evidence"][rows] + surplus * since / INDEPENDENT_SECONDS
        table["evidence"][rows] = np.maximum(evidence, surplus)
        # A running majority vote: one odd label does not rename a track.
        agrees = table["label"][rows] == found.labels
        votes = table["label_votes"][rows] + np.where(agrees, found.scores, -found.scores)
        table["label"][rows] = np.where(votes < 0, found.labels, table["label"][rows])
        table["label_votes"][rows] = np.minimum(np.abs(votes), MAX_LABEL_VOTES)
        table["score"][rows] = np.maximum(table["score"][rows] * is_mixed, found.scores)
        table["misses"][rows], table["detected_at"][rows] = 0, now
        self._mark_seen(rows, now)

    def _start(self, found: Detections, looks: np.ndarray, now: float) -> None:
        order = np.argsort(-found.scores, kind="stable")
        # Detectors sometimes give one object two boxes, or two classes.
        order = order[~_repeats_earlier(found.xyxy[order])]
        if len(order) > self.capacity - len(self.table):
            self.table.drop(self.table["state"] == LOST)
        order = order[: self.capacity - len(self.table)]
        if not len(order):
            return
        found = found[order]
        self.table.append(
            id=[next(self.new_ids) for _ in order],
            xyxy=found.xyxy,
            score=found.scores,
            evidence=found.scores - DOUBTFUL_SCORE,
            label=found.labels,
            label_votes=found.scores,
            template=looks[order],
            detected_at=now,
            seen_at=now,
        )
        if not self._has_detected:  # The first objects have no earlier frame to be seen on.
            self._mark_seen(np.arange(len(found)), now)

    def _mark_seen(self, rows: np.ndarray, now: float) -> None:
        is_convincing = self.table["evidence"][rows] >= STRONG_SCORE - DOUBTFUL_SCORE
        self.table["state"][rows] = np.where(is_convincing, ACTIVE, TENTATIVE)
        self.table["seen_at"][rows] = now

    def _is_stale(self, now: float) -> np.ndarray:
        if not self.model.has_presence:  # Then only the detector can vouch for a track.
            return self.table["misses"] > 0
        table = self.table
        is_covered = (table["misses"] > 0) & (now - table["covered_at"] < COVERED_SECONDS)
        unconfirmed = now - table["detected_at"] > MAX_UNCONFIRMED_SECONDS
        return is_covered | (unconfirmed & (table["misses"] >= MAX_MISSES))


def _repeats_earlier(xyxy: np.ndarray) -> np.ndarray:
    return np.triu(boxes.iou(xyxy, xyxy) > DUPLICATE_IOU, 1).sum(0) > 0
