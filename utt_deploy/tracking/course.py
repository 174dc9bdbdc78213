"""How one picked target's box moves: by optical flow, corrected by what the networks see."""

import numpy as np

from utt_deploy.tracking.box import Box
from utt_deploy.tracking.camera import Moment
from utt_deploy.tracking.flow import follow_patch, grey_patch
from utt_deploy.tracking.rates import share

# Time constants of the size and the velocity.
SIZE_SECONDS, VELOCITY_SECONDS = 0.04, 0.1
# The share of its velocity that a box is moved by, for the flow and for a search without flow.
FLOW_LEAD, SEARCH_LEAD = 0.8, 0.4
# In target sizes. The flow covers a smaller jolt anyway, and a camera that follows the target
# jolts only the background.
MIN_JOLT = 0.25
# Flow that leaves more change than this has failed. Less adds up to wear, as does low presence.
MAX_CHANGE, MAX_WEAR, MAX_UNSEEN_SECONDS = 0.42, 0.5, 0.3
# Pixels slip over an object that rolls. Each box size that the flow was off by adds this much wear.
MISS_WEAR, USUAL_MISS = 5.0, 0.07
# At this wear, the flow's box and the search's count the same if they overlap well.
EVEN_WEAR, AGREED_IOU = 0.2, 0.5
# Wear builds up in proportion to how far the last fits moved an edge, within these factors.
USUAL_PACE, PACE_FACTORS, PACE_RATE, FIRST_PACE = 0.09, (0.4, 2.0), 0.4, 0.06


class Course:
    """On each frame call `advance`, then any corrections, then `settle`.

    Attributes:
        unseen, unsearched: seconds since any network placed the box, and since it was last checked.
    """

    def __init__(self, frame: np.ndarray, box: Box) -> None:
        self.box = self._before = box
        self.has_flowed, self.unseen, self.unsearched = True, 0.0, 0.0
        self._patch = grey_patch(frame, box)
        self._velocity, self._wear, self._pace = (0.0, 0.0), 0.0, FIRST_PACE

    @property
    def is_worn(self) -> bool:
        """Whether a network should look at it on this frame."""
        return not self.has_flowed or self._wear > MAX_WEAR or self.unseen > MAX_UNSEEN_SECONDS

    def advance(self, frame: np.ndarray, moment: Moment, *, is_visible: bool) -> None:
        before, elapsed = self.box, moment.elapsed
        across, down = self._velocity[0] * elapsed, self._velocity[1] * elapsed
        self.unseen += elapsed
        self.unsearched += elapsed
        self.has_flowed = False
        if is_visible:
            expected = before.shifted(FLOW_LEAD * across, FLOW_LEAD * down)
            self.box, change = follow_patch(self._patch, frame, expected)
            self.has_flowed = change < MAX_CHANGE
            slowest, fastest = PACE_FACTORS
            self._wear += change * min(max(self._pace / USUAL_PACE, slowest), fastest)
        if moment.camera.is_shaky or not self.has_flowed:
            # After a jolt beyond its reach, the flow can be sure of a wrong place.
            x, y = moment.jolt.tolist()
            if x * x + y * y > MIN_JOLT**2 * before.width * before.height:
                before, self.has_flowed = before.shifted(x, y), False
        if not self.has_flowed:
            self.box = before.shifted(SEARCH_LEAD * across, SEARCH_LEAD * down)
        self._before, self.box = before, self.box.in_reach(*frame.shape[1::-1])

    def fit(self, box: Box, presence: float) -> None:
        """Take the refiner's box."""
        across, down, wider, higher = map(abs, self.box.change_to(box))
        miss = max(across + wider / 2, down + higher / 2)
        self._pace += PACE_RATE * (miss - self._pace)
        self._renew(presence, miss)
        self.box = box

    def meet(self, seen: Box, presence: float) -> None:
        """Move towards what a search saw nearby."""
        across, down, wider, higher = self.box.change_to(seen)
        wear, rate = self._wear, presence * share(self.unsearched, SIZE_SECONDS)
        surprise = self._renew(presence, max(abs(across), abs(down)) * self.has_flowed)
        growth = [(1 + part) ** rate - 1 for part in (wider, higher)]
        pull = 1.0
        if self.has_flowed and seen.iou(self.box) > AGREED_IOU:
            pull -= EVEN_WEAR / (EVEN_WEAR + wear + surprise)
        self.box = self.box.changed([pull * part for part in (across, down, *growth)])
        self.unsearched = 0

    def jump(self, seen: Box, presence: float) -> None:
        """Start again where a search found it."""
        self.box = self._before = seen
        self._velocity, self.unsearched = (0.0, 0.0), 0
        self._renew(presence, 0)

    def wait(self, near: Box | None) -> None:
        """A lost target keeps its size, or it would settle on the background."""
        self.box = self._before._replace(x=near.x, y=near.y) if near else self._before
        self.unseen = self.unsearched = 0

    def settle(self, frame: np.ndarray, elapsed: float) -> None:
        rate, (across, down) = share(elapsed, VELOCITY_SECONDS), self._velocity
        self._velocity = (
            across + rate * ((self.box.x - self._before.x) / elapsed - across),
            down + rate * ((self.box.y - self._before.y) / elapsed - down),
        )
        self.box = self.box.in_reach(*frame.shape[1::-1])
        self._patch = grey_patch(frame, self.box)

    def _renew(self, presence: float, miss: float) -> float:
        """Start the wear again after a look that moved the box this far; returns the surprise."""
        surprise = MISS_WEAR * max(miss - USUAL_MISS, 0)
        self._wear, self.unseen = 1 - presence + surprise, 0
        return surprise
