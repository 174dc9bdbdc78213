"""Objects that the user picked, which no detector corrects.

Optical flow carries a target's box from frame to frame. When its pixels have changed enough, the
refiner fits the box again. A search runs if that leaves a doubt.
"""

from dataclasses import dataclass

import numpy as np

from utt_deploy import boxes
from utt_deploy.tracking.box import Box
from utt_deploy.tracking.camera import Moment
from utt_deploy.tracking.course import Course
from utt_deploy.tracking.finder import Finder, Review, Search
from utt_deploy.tracking.fits import Fit
from utt_deploy.tracking.model import Model
from utt_deploy.tracking.picked import PickedTargets
from utt_deploy.tracking.rates import share
from utt_deploy.tracking.sight import Sight, Sighting

# The template mixes the picked look, which cannot drift, with a running mean of recent looks.
RECENT_SHARE, LOOK_PRESENCE, LOOK_SECONDS = 0.25, 0.8, 0.55
# Users draw boxes tighter or looser than the networks. Some of that difference is kept.
HABIT_SHARE, FIT_HABIT_SHARE, MAX_HABIT = 0.3, 0.4, 0.2
# The presence that a target needs to stay visible. Without a global search it also decides
# whether one comes back, or appears in another shot.
KEEP_PRESENCE, RETURN_PRESENCE, NEW_SHOT_PRESENCE = 0.25, 0.75, 0.97
# Less will do if the flow has followed it too.
FLOWED_PRESENCE = 0.15
# The box of a lost target still follows a fair match, which may soon prove to be the target.
FOLLOW_PRESENCE = 0.5
# The least presence and the largest likely error, in box sizes, of a fit that spares a search, and
# of one that improves on it.
SURE_FIT, FAIR_FIT = (0.95, 0.065), (0.5, 0.09)
# A search that leaves a box this close to where it was fitted needs no second fit.
SAME_FIT_IOU = 0.7
# The refiner cannot tell a target from a look-alike, so its likeness is checked this often.
CHECK_SECONDS = 0.55
# A fit with this likely error counts as much as the search before it.
EVEN_ERROR = 0.1


@dataclass
class Target:
    """Its habits are changes to a network's box. `look` is the refiner's, if there is one."""

    course: Course
    habit: list[float]
    look: np.ndarray | None = None
    fit_habit: list[float] | None = None
    needed: float = KEEP_PRESENCE


class UserTargets(PickedTargets):
    def __init__(self, model: Model, search: Search) -> None:
        drift = np.zeros(model.look_shape, np.float32)
        super().__init__(model, drift=drift, target=np.array(None, object))
        is_searched = model.has_search and search != "never"
        self._finder = Finder(self.table, search) if is_searched else None
        self._is_always = search == "always"

    def put(self, target_id: int, sight: Sight, xyxy: np.ndarray, label: str) -> None:
        super().put(target_id, sight, xyxy, label)
        template, box = self.table["template"][-1:], Box.of(xyxy[0].tolist())
        if self.model.has_presence:
            own = Box.of(sight.locate(xyxy, template, search=True).xyxy[0].tolist())
            target = Target(Course(sight.frame, box), _habit(own, box, HABIT_SHARE))
            if self.model.has_refiner:
                target.look = look = sight.refine([box], None)[0].look
                own = sight.refine([box], [look])[0].box
                target.fit_habit = _habit(own, box, FIT_HABIT_SHARE)
            self.table["target"][-1] = target
            if self._finder:
                self._finder.put(target_id, sight, xyxy, target.look)

    def remove(self, target_id: int) -> None:
        super().remove(target_id)
        if self._finder:
            self._finder.remove(target_id)

    def _look(self, sight: Sight, xyxy: np.ndarray) -> np.ndarray:
        return sight.embed(xyxy, for_search=True)

    def _move(self, sight: Sight, rows: np.ndarray, moment: Moment) -> None:
        table = self.table
        targets, visible = table["target"], table["visible"]
        if not self.model.has_presence:
            # Nothing tells a good box from a bad one, so none is doubted and none is learnt from.
            seen = sight.locate(table["xyxy"][rows], table["template"][rows], search=True)
            table["xyxy"][rows] = boxes.keep_in_reach(seen.xyxy, sight.size)
            return
        fitted: list[int] = []
        searched: list[int] = []
        for row in rows.tolist():
            course = targets[row].course
            course.advance(sight.frame, moment, is_visible=visible[row])
            if course.is_worn or self._is_always:
                (searched if self._needs_search(row) else fitted).append(row)
        doubtful = self._refine(sight, fitted)
        unlike = self._check(sight, [row for row in fitted if row not in doubtful], moment.now)
        if searched := [*searched, *doubtful, *unlike]:
            self._search(sight, np.array(searched), moment)
            if self.model.has_refiner:
                self._polish(sight, [row for row in searched if visible[row]], doubtful)
        for row in rows.tolist():
            course = targets[row].course
            course.settle(sight.frame, moment.elapsed)
            table["xyxy"][row] = course.box.xyxy

    def _needs_search(self, row: int) -> bool:
        course = self.table["target"][row].course
        if not (self.model.has_refiner and course.has_flowed) or self._is_always:
            return True
        return self._finder is not None and self._finder.is_on_trial(row)

    def _check(self, sight: Sight, rows: list[int], now: float) -> list[int]:
        """Now and then, see that a fitted box still shows its target; returns where it may not."""
        table = self.table
        due = [row for row in rows if table["target"][row].course.unsearched > CHECK_SECONDS]
        if not due or not self._finder:
            return due
        courses = [table["target"][row].course for row in due]
        xyxy = np.array([course.box.xyxy for course in courses])
        doubtful = []
        for index, suspect in enumerate(self._finder.confirm(sight, due, xyxy, now)):
            if suspect:
                self._learn(due[index], suspect.seen.looks[0])
                table["score"][due[index]], courses[index].unsearched = suspect.score, 0
            else:
                doubtful.append(due[index])
        return doubtful

    def _learn(self, row: int, look: np.ndarray) -> None:
        table = self.table
        rate = share(table["target"][row].course.unsearched, LOOK_SECONDS)
        table["drift"][row] += rate * (look - table["template"][row] - table["drift"][row])

    def _fits(self, sight: Sight, rows: list[int]) -> dict[int, Fit]:
        if not rows:
            return {}
        targets = self.table["target"][rows]
        fits = sight.refine([one.course.box for one in targets], [one.look for one in targets])
        return {
            row: fit._replace(box=fit.box.changed(one.fit_habit))
            for row, one, fit in zip(rows, targets, fits, strict=True)
        }

    def _refine(self, sight: Sight, rows: list[int]) -> dict[int, Fit]:
        """Fit these targets' boxes; returns the fits that leave a doubt, which are not taken."""
        doubtful = {}
        for row, fit in self._fits(sight, rows).items():
            course = self.table["target"][row].course
            if fit.is_within(*SURE_FIT):
                course.fit(fit.box, fit.presence)
            else:
                doubtful[row] = fit
        return doubtful

    def _polish(self, sight: Sight, rows: list[int], earlier: dict[int, Fit]) -> None:
        """Fit the boxes that a search gave."""
        courses = {row: self.table["target"][row].course for row in rows}
        fits = {
            row: fit
            for row, fit in earlier.items()
            if row in courses and fit.given.iou(courses[row].box) > SAME_FIT_IOU
        }
        fits |= self._fits(sight, [row for row in rows if row not in fits])
        for row, fit in fits.items():
            if fit.is_within(*FAIR_FIT):
                trust = 1 / (1 + (fit.error / EVEN_ERROR) ** 2)
                courses[row].fit(courses[row].box.towards(fit.box, trust), fit.presence)

    def _search(self, sight: Sight, rows: np.ndarray, moment: Moment) -> None:
        table, targets = self.table, self.table["target"][rows]
        expected = np.array([target.course.box.xyxy for target in targets])
        first, drift = table["template"][rows], table["drift"][rows]
        seen = sight.locate(expected, first + RECENT_SHARE * drift, search=True, with_looks=True)
        for xyxy, target in zip(seen.xyxy, targets, strict=True):
            xyxy[:] = Box.of(xyxy.tolist()).changed(target.habit).xyxy
        is_cut = not all(target.course.has_flowed for target in targets) and moment.is_cut
        review = self._review(sight, rows, seen, moment.now, is_cut=is_cut)
        table["score"][rows], table["visible"][rows] = review.scores, review.visible
        for index, (row, target) in enumerate(zip(rows.tolist(), targets, strict=True)):
            course, box = target.course, Box.of(seen.xyxy[index].tolist())
            presence = seen.presence.item(index)
            if not review.visible[index]:
                course.wait(box if self._finder and presence >= FOLLOW_PRESENCE else None)
                continue
            if presence > LOOK_PRESENCE:
                self._learn(row, seen.looks[index])
            (course.jump if review.jumped[index] else course.meet)(box, presence)

    def _review(
        self, sight: Sight, rows: np.ndarray, seen: Sighting, now: float, *, is_cut: bool
    ) -> Review:
        table = self.table
        if self._finder:
            flowed = np.array([target.course.has_flowed for target in table["target"][rows]])
            is_seen = seen.presence >= np.where(flowed, FLOWED_PRESENCE, KEEP_PRESENCE)
            held = is_seen & table["visible"][rows] & (not is_cut)
            return self._finder.review(sight, rows, seen, held, flowed, now, is_cut=is_cut)
        visible = np.zeros(len(rows), bool)
        for index, target in enumerate(table["target"][rows]):
            # After a cut, a fair likeness near the old place is almost surely something else.
            needed = max(target.needed, NEW_SHOT_PRESENCE * is_cut)
            visible[index] = seen.presence[index] >= needed
            target.needed = KEEP_PRESENCE if visible[index] else max(needed, RETURN_PRESENCE)
        return Review(visible, np.zeros(len(rows), bool), seen.presence)


def _habit(own: Box, picked: Box, kept: float) -> list[float]:
    return [kept * min(max(part, -MAX_HABIT), MAX_HABIT) for part in own.change_to(picked)]
