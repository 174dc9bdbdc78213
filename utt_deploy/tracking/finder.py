"""When the global search runs, and for which of a tracker's picked targets."""

from typing import Literal

import numpy as np

from utt_deploy import boxes
from utt_deploy.tracking.camera import Moment
from utt_deploy.tracking.hunt import Hunt, Memory, closeness, evidence, select
from utt_deploy.tracking.sight import Sight, Sighting
from utt_deploy.tracking.table import Table
from utt_deploy.tracking.tiles import tile_around

Search = Literal["lost", "always", "never"]

# More lost targets than this take turns, which bounds the time of a frame.
MAX_HUNTS_A_FRAME = 2
# A frame is remembered this often for the targets that are clear in it. The others get it once
# theirs is old, so that few frames are kept.
REMEMBER_SECONDS, REMEMBER_PRESENCE, MAX_MEMORY_SECONDS = 0.4, 0.9, 3.0
# Below this presence, a held target also has to look like itself.
SURE_PRESENCE, KEEP_EVIDENCE = 0.95, 0.4
# How much more like the target another object must be, to replace the one that is held.
SWITCH_MARGIN = 0.15


class Finder:
    """Has a memory of each target in the `table`, or from its loss until it is clear, a hunt."""

    def __init__(self, table: Table, when: Search) -> None:
        self._table, self._is_always = table, when == "always"
        self._memories: dict[int, Memory] = {}
        self._hunts: dict[int, Hunt] = {}
        self._contexts: dict[int, np.ndarray] = {}
        self._frame, self._remembered_at = np.zeros(0), 0.0

    def put(self, target_id: int, sight: Sight, xyxy: np.ndarray) -> None:
        # Targets that are picked on one frame share one copy of it.
        if not np.array_equal(self._frame, sight.frame):
            self._frame = sight.frame.copy()
        self._memories[target_id] = Memory(self._frame, xyxy)

    def remove(self, target_id: int) -> None:
        for by_id in (self._memories, self._hunts, self._contexts):
            by_id.pop(target_id, None)

    def remember(self, sight: Sight, now: float) -> None:
        if now - self._remembered_at < REMEMBER_SECONDS:
            return
        table = self._table
        is_old = now - table["remembered_at"] > MAX_MEMORY_SECONDS
        rows = np.flatnonzero(table["visible"] & (is_old | (table["score"] > REMEMBER_PRESENCE)))
        if len(rows):
            self._frame, self._remembered_at = sight.frame.copy(), now
            table["remembered_at"][rows] = now
        for row, key in zip(rows, table["id"][rows].tolist(), strict=True):
            self._hunts.pop(key, None)
            self._memories[key] = Memory(self._frame, table["xyxy"][[row]])

    def review(
        self, sight: Sight, rows: np.ndarray, seen: Sighting, held: np.ndarray, moment: Moment
    ) -> tuple[np.ndarray, np.ndarray]:
        """Which of these rows are visible, and which were found elsewhere, as `seen` then shows.

        A target is `held` if it was visible, and the local tracker still sees it.
        """
        ids = self._table["id"][rows].tolist()
        held = held.copy()
        for index in np.flatnonzero(held & (seen.presence < SURE_PRESENCE)):
            looks = np.concatenate([seen.looks[[index]], self._looks(rows[index])])
            identities = sight.identify(looks)
            likeness = (identities[1:] @ identities[0]).max()
            held[index] = evidence(likeness, seen.presence[index]) >= KEEP_EVIDENCE
        visible, jumped = held.copy(), np.zeros(len(rows), bool)
        for index in np.flatnonzero(~held):
            hunt = self._hunt(sight, rows[index], moment)
            visible[index] = hunt.recognises(sight, seen.only(index), moment.now)
        lost, found = {ids[index]: index for index in np.flatnonzero(~visible)}, {}
        for key in [key for key in self._hunts if key in lost][:MAX_HUNTS_A_FRAME]:
            self._hunts[key] = self._hunts.pop(key)  # To the back of the queue.
            found[lost[key]] = self._hunts[key].search(sight, moment.now)
        for index in np.flatnonzero(held & self._is_always):
            found[index] = self._challenge(sight, rows[index], seen.only(index))
        for index, sighting in found.items():
            if sighting:
                visible[index] = jumped[index] = True
                for column, value in zip(seen, sighting, strict=True):
                    column[index] = value[0]
        return visible, jumped

    def _hunt(self, sight: Sight, row: int, moment: Moment) -> Hunt:
        table, key = self._table, int(self._table["id"][row])
        if key not in self._hunts:
            self._hunts[key] = Hunt(sight, self._looks(row), self._memories.pop(key))
        hunt = self._hunts[key]
        if moment.is_cut:
            hunt.lost_at = -np.inf
        elif table["visible"][row]:
            hunt.place, hunt.lost_at = table["xyxy"][[row]], moment.now
        return hunt

    def _challenge(self, sight: Sight, row: int, held: Sighting) -> Sighting | None:
        """Search with the held box as the active tracker's; returns a better object, if any."""
        key, looks = int(self._table["id"][row]), self._looks(row)
        template, xyxy = looks.mean(0, keepdims=True), boxes.keep_in_reach(held.xyxy, sight.size)
        tile = tile_around(xyxy, sight.size, sight.rules)
        found = sight.search(tile, template, xyxy, self._contexts.get(key))
        best = select(found, closeness(found.xyxy, xyxy))
        self._contexts[key] = found.contexts[-1]
        if not len(best) or boxes.iou(found.xyxy[best], xyxy) > 0.1:
            return None
        start = boxes.keep_in_reach(found.xyxy[best], sight.size)
        other = sight.locate(start, template, search=True, with_looks=True)
        first, ours, theirs = sight.identify(
            np.concatenate([looks[:1], sight.embed(xyxy, for_search=True), other.looks])
        )
        if other.presence[0] < held.presence[0] or first @ (theirs - ours) < SWITCH_MARGIN:
            return None
        self._contexts[key] = found.contexts[best[0]]
        return other

    def _looks(self, row: int) -> np.ndarray:
        """The picked look and the recent one."""
        first = self._table["template"][row]
        return np.stack([first, first + self._table["drift"][row]])
