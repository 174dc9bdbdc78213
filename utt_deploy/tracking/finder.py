"""Whether what the local search saw is each picked target, and when the global search runs."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from utt_deploy import boxes
from utt_deploy.tracking.hunt import Hunt, Memory, closeness, select
from utt_deploy.tracking.identity import Portraits, identify
from utt_deploy.tracking.sight import Sight, Sighting
from utt_deploy.tracking.suspects import Suspect, examine
from utt_deploy.tracking.table import Table
from utt_deploy.tracking.tiles import tile_around

Search = Literal["lost", "always", "never"]

# More lost targets than this take turns, which bounds the time of a frame.
MAX_HUNTS_A_FRAME = 2
# A frame is remembered this often for the targets that are clear in it. The others get it once
# they have been held for long without one, so that few frames are kept.
REMEMBER_SECONDS, MAX_MEMORY_SECONDS = 0.4, 3.0
REMEMBER_PRESENCE, REMEMBER_LIKENESS = 0.9, 0.7
# With less evidence, a held target has become something else. Unbroken flow adds to it.
KEEP_EVIDENCE, FLOW_EVIDENCE = 0.48, 0.1
# How much more evidence another object needs, to replace the one that is held.
SWITCH_MARGIN = 0.1


class Review(NamedTuple):
    """For each target. One that has `jumped` was found elsewhere."""

    visible: np.ndarray
    jumped: np.ndarray
    scores: np.ndarray


@dataclass
class Case:
    """What is known of one target. It has a `hunt` from its loss until it is clear again."""

    portraits: Portraits
    memory: Memory
    close_look: np.ndarray | None
    remembered_at: float = 0.0
    missed_at: float = 0.0
    hunt: Hunt | None = None
    turn: int = 0
    context: np.ndarray | None = None


class Finder:
    def __init__(self, table: Table, when: Search) -> None:
        self._table, self._is_always = table, when == "always"
        self._cases: dict[int, Case] = {}
        self._frame, self._remembered_at, self._turns = np.zeros(0), 0.0, 0

    def put(
        self, target_id: int, sight: Sight, xyxy: np.ndarray, close_look: np.ndarray | None
    ) -> None:
        """`close_look` is the refiner's, if the model has one."""
        # Targets that are picked on one frame share one copy of it.
        if not np.array_equal(self._frame, sight.frame):
            self._frame = sight.frame.copy()
        projections = sight.describe(xyxy, for_search=True).projections
        portraits = Portraits(identify(sight.frame, xyxy, projections)[0])
        self._cases[target_id] = Case(portraits, Memory(self._frame, xyxy), close_look)

    def remove(self, target_id: int) -> None:
        self._cases.pop(target_id, None)

    def is_on_trial(self, row: int) -> bool:
        hunt = self._cases[self._table["id"].item(row)].hunt
        return hunt is not None and hunt.is_on_trial

    def confirm(
        self, sight: Sight, rows: list[int], xyxy: np.ndarray, now: float
    ) -> list[Suspect | None]:
        """What the boxes of these held rows show, where it is clearly the target."""
        confirmed: list[Suspect | None] = []
        for case, suspect in zip(*self._compare(sight, rows, sight.describe(xyxy)), strict=True):
            is_clear = suspect.likeness > REMEMBER_LIKENESS
            if is_clear:
                case.portraits.get_used_to(suspect.likeness)
                self._remember(sight, case, suspect, now)
            confirmed.append(suspect if is_clear else None)
        return confirmed

    def review(
        self,
        sight: Sight,
        rows: np.ndarray,
        seen: Sighting,
        held: np.ndarray,
        flowed: np.ndarray,
        now: float,
        *,
        is_cut: bool,
    ) -> Review:
        """Judge what was `seen` for these rows, and put into it what is found elsewhere.

        A target is `held` if it was visible, and the local search still sees something.
        """
        cases, suspects = self._compare(sight, rows, seen)
        visible, jumped = np.ones(len(rows), bool), np.zeros(len(rows), bool)
        found, waiting = {}, []
        for index, (row, case, suspect) in enumerate(zip(rows, cases, suspects, strict=True)):
            if not (held[index] and _is_kept(suspect, case.portraits, has_flowed=flowed[index])):
                hunt = self._hunt(sight, row, case, now, is_cut=is_cut)
                visible[index] = hunt.recognises(sight, suspect, now)
                if not visible[index] and hunt.wants_tile(suspect, now):
                    waiting.append((index, hunt))
            elif case.hunt and case.hunt.is_on_trial:
                waiting.append((index, case.hunt))
            elif self._is_always and (other := self._challenge(sight, row, case, suspect)):
                found[index] = other
            else:
                # A fall after a break in the flow may be the first sight of another object.
                if flowed[index] or suspect.likeness > case.portraits.usual:
                    case.portraits.get_used_to(suspect.likeness)
                self._remember(sight, case, suspect, now)
        for index, hunt in sorted(waiting, key=lambda one: cases[one[0]].turn)[:MAX_HUNTS_A_FRAME]:
            cases[index].turn = self._turns = self._turns + 1
            if visible[index]:
                other = hunt.retry(sight, suspects[index], now)
            else:
                other = hunt.search(sight, now)
            if other:
                found[index] = other
        for index, other in found.items():
            suspects[index], visible[index], jumped[index] = other, True, True
            for column, value in zip(seen, other.seen, strict=True):
                column[index] = value[0]
        return Review(visible, jumped, np.array([suspect.score for suspect in suspects]))

    def _compare(
        self, sight: Sight, rows: list[int] | np.ndarray, seen: Sighting
    ) -> tuple[list[Case], list[Suspect]]:
        cases = [self._cases[key] for key in self._table["id"][rows].tolist()]
        return cases, [
            Suspect(seen.only(index), one, cases[index].portraits.likeness(one))
            for index, one in enumerate(identify(sight.frame, seen.xyxy, seen.projections))
        ]

    def _remember(self, sight: Sight, case: Case, held: Suspect, now: float) -> None:
        is_clear = held.seen.presence[0] > REMEMBER_PRESENCE and held.likeness > REMEMBER_LIKENESS
        is_overdue = now - max(case.remembered_at, case.missed_at) >= MAX_MEMORY_SECONDS
        if not (is_overdue or (is_clear and now - case.remembered_at >= REMEMBER_SECONDS)):
            return
        if self._remembered_at != now:
            if now - self._remembered_at < REMEMBER_SECONDS / 2:
                return
            self._frame, self._remembered_at = sight.frame.copy(), now
        case.memory, case.remembered_at, case.hunt = Memory(self._frame, held.seen.xyxy), now, None
        case.portraits.add(held.identity)

    def _hunt(self, sight: Sight, row: int, case: Case, now: float, *, is_cut: bool) -> Hunt:
        hunt = case.hunt = case.hunt or Hunt(
            sight, self._looks(row), case.portraits, case.memory, case.close_look
        )
        case.missed_at = now
        if is_cut:
            hunt.lost_at = -np.inf
        elif self._table["visible"][row]:
            hunt.place, hunt.lost_at = self._table["xyxy"][[row]], now
        return hunt

    def _challenge(self, sight: Sight, row: int, case: Case, held: Suspect) -> Suspect | None:
        """Search with the held box as the active tracker's; returns a better object, if any."""
        template = self._looks(row).mean(0, keepdims=True)
        xyxy = boxes.keep_in_reach(held.seen.xyxy, sight.size)
        tile = tile_around(xyxy, sight.size, sight.rules)
        found = sight.search(tile, template, xyxy, case.context)
        best = select(found, closeness(found.xyxy, xyxy))
        case.context = found.contexts[-1]
        if not len(best) or boxes.iou(found.xyxy[best], xyxy) > 0.1:
            return None
        other = examine(sight, found.xyxy[best], template, case.portraits)
        if other.evidence < held.evidence + SWITCH_MARGIN:
            return None
        case.context = found.contexts[best[0]]
        return other

    def _looks(self, row: int) -> np.ndarray:
        """The picked look and the recent one."""
        first = self._table["template"][row]
        return np.stack([first, first + self._table["drift"][row]])


def _is_kept(suspect: Suspect, portraits: Portraits, *, has_flowed: bool) -> bool:
    if has_flowed:
        return suspect.evidence + FLOW_EVIDENCE >= KEEP_EVIDENCE
    return suspect.evidence >= KEEP_EVIDENCE and portraits.is_usual(suspect.likeness)
