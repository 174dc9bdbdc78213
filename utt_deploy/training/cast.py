"""Choosing the objects of a synthetic clip: the lead, and those that it may be taken for."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

import cv2
import numpy as np

from utt_deploy.training.poses import fill
from utt_deploy.training.stills import Stills, Thing

COLOUR_BANDS = 4
# People, vehicles and animals, by COCO's names. A name that is repeated gets more turns.
MOVERS = (
    *[("person",)] * 3,
    ("car", "car", "car", "truck", "bus", "motorcycle", "motorcycle", "bicycle", "boat"),
    ("dog", "dog", "horse", "horse", "cow", "sheep", "bird", "elephant"),
)

Item = TypeVar("Item")


@dataclass(frozen=True)
class Actor:
    """An object's part in one clip. `costume` is a colour offset for each band, from the top."""

    thing: Thing
    size: float
    mirrored: bool
    tint: np.ndarray | None = None
    costume: np.ndarray | None = None


class Casting:
    def __init__(self, stills: Stills, rng: np.random.Generator, target_size: float) -> None:
        self.stills, self.rng, self.target_size = stills, rng, target_size

    def lead(self) -> Actor:
        rng = self.rng
        # Shared views show objects at many sizes, crops at about one.
        size = self.target_size * (1 if rng.random() < 0.75 else rng.lognormal(0, 0.35))
        return Actor(self._best_of(self._any_kind(), tries=2), size, rng.random() < 0.5)

    def mover(self) -> Actor:
        """A lead that is more often sharp, and of a kind that people follow."""
        rng = self.rng
        things = self.stills.by_category.get(self.choose(self.choose(MOVERS)))
        if not things or rng.random() < 0.3:
            things = self._any_kind()
        return Actor(self._best_of(things, tries=3), self.target_size, rng.random() < 0.5)

    def neighbour(self, thing: Thing) -> Thing | None:
        """Another object of about its size that stands near it in its photograph."""
        near = [
            other
            for other in self.stills.by_photo[thing.photo]
            if 0.5 < other.size / thing.size < 2
            and 0.2 < np.abs(other.centre - thing.centre).max() / thing.size < 1.5
        ]
        return self.choose(near) if near else None

    def extra(self, lead: Actor) -> Actor:
        rng, draw = self.rng, self.rng.random()
        mirrored, similar_size = rng.random() < 0.5, lead.size * rng.lognormal(0, 0.15)
        if draw < 0.08:
            tint = np.eye(3)[rng.permutation(3)] * rng.lognormal(0, 0.3, 3)
            return Actor(lead.thing, similar_size, mirrored, tint)
        if draw < 0.55 and (twin := self._look_alike(lead.thing)):
            return Actor(twin, similar_size, mirrored)
        size = self.target_size * math.exp(rng.uniform(-0.7, 0.6))
        return Actor(self._best_of(self._any_kind(), tries=3), size, mirrored)

    def stand_in(self, lead: Actor, taken: list[Thing]) -> Actor | None:
        """Another of the lead's kind in the lead's colours, to play it after a change of pose."""
        twin = self._look_alike(lead.thing)
        if not (twin and twin.segmented and lead.thing.segmented) or twin in taken:
            return None
        return replace(lead, thing=twin, costume=self._colours(lead.thing) - self._colours(twin))

    def choose(self, items: Sequence[Item]) -> Item:
        return items[int(self.rng.integers(len(items)))]

    def _any_kind(self) -> list[Thing]:
        if self.rng.random() < 0.3:  # People are nearly half of COCO; give rare classes a turn.
            return self.choose(list(self.stills.by_category.values()))
        return self.stills.things

    def _best_of(self, things: list[Thing], tries: int) -> Thing:
        """More `tries` favour objects that are outlined, and large enough to be sharp."""
        candidates = [self.choose(things) for _ in range(tries)]
        return max(candidates, key=lambda one: one.segmented + min(one.size / self.target_size, 1))

    def _look_alike(self, thing: Thing) -> Thing | None:
        """One of the same class and about the same proportions."""
        kind = self.stills.by_category[thing.category]
        candidates = [one for _ in range(4) if (one := self.choose(kind)) is not thing]

        def unlikeness(other: Thing) -> float:
            width, height = (other.extent / thing.extent).tolist()
            return abs(math.log(width / height)) + (not other.segmented)

        return min(candidates, key=unlikeness, default=None)

    def _colours(self, thing: Thing) -> np.ndarray:
        """The mean colour of each band of an object."""
        side = 4 * COLOUR_BANDS
        scale, corner = side / thing.extent, thing.centre - thing.extent / 2
        matrix = np.column_stack([np.diag(scale), -corner * scale])
        pixels = cv2.warpAffine(self.stills.pyramid(thing.photo)[0], matrix, (side, side))
        weights = fill((thing.outline - corner) * scale, (side, side)) + 1e-3
        weights = weights.reshape(COLOUR_BANDS, -1, 1)
        return (pixels.reshape(COLOUR_BANDS, -1, 3) * weights).sum(1) / weights.sum(1)
