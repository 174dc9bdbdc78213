"""Short synthetic clips made from photographs: the same objects, moved, bent, lit and hidden."""

import math
from dataclasses import dataclass
from typing import TypeVar

import cv2
import numpy as np

from utt_deploy.bundle import PADDING_GREY
from utt_deploy.training.degrade import bend, degrade, recolour
from utt_deploy.training.stills import Stills, Thing

FRAMES = 3
OBJECTS = 3

Item = TypeVar("Item")


@dataclass
class Actor:
    """An object's part in one clip."""

    thing: Thing
    size: float
    mirrored: bool
    tint: np.ndarray | None = None


class SceneMaker:
    """Draws clips of `view_size` pixels whose first object is about `target_size` pixels.

    Objects in `calm` clips change shape very little, as in neighbouring frames of a video.
    """

    def __init__(
        self,
        stills: Stills,
        rng: np.random.Generator,
        view_size: int,
        target_size: float,
        *,
        calm: bool = False,
    ) -> None:
        self.stills, self.rng = stills, rng
        self.unrest = 0.3 if calm else 1.0
        self.side, self.target_size = view_size, target_size

    def clip(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Images (FRAMES, S, S, 3), boxes (FRAMES, OBJECTS, 4) and the visible share of each."""
        rng = self.rng
        # Shared views show objects at many sizes, crops at about one.
        size = self.target_size * (1 if rng.random() < 0.75 else rng.lognormal(0, 0.35))
        lead = Actor(self._pick_thing(0.25), size, rng.random() < 0.5)
        neighbours = self._neighbours(lead.thing)
        in_place = bool(neighbours) and rng.random() < 0.5
        extras = [self._extra(lead) for _ in range(OBJECTS - 1 - in_place)]
        neighbour = self._choose(neighbours) if in_place else None
        frames = [self._frame(lead, neighbour, extras) for _ in range(FRAMES)]
        images, boxes, visible = (np.stack(part) for part in zip(*frames, strict=True))
        if rng.random() < 0.05:
            images = np.repeat(images[..., 1:2], 3, -1)
        elif rng.random() < 0.2:
            images = images[..., rng.permutation(3)]
        return images, boxes, visible

    def _choose(self, items: list[Item]) -> Item:
        return items[self.rng.integers(len(items))]

    def _pick_thing(self, segmented_share: float) -> Thing:
        draw = self.rng.random()
        if draw < segmented_share:
            return self._choose(self.stills.segmented)
        if draw > 0.8:  # People are 40% of the labels; give rare classes a turn.
            return self._choose(self._choose(list(self.stills.by_category.values())))
        return self._choose(self.stills.things)

    def _neighbours(self, thing: Thing) -> list[Thing]:
        return [
            other
            for other in self.stills.by_photo[thing.photo]
            if 0.2 < np.abs(other.centre - thing.centre).max() / thing.size < 1.3
            and 0.5 < other.size / thing.size < 2
        ]

    def _extra(self, lead: Actor) -> Actor:
        rng, draw = self.rng, self.rng.random()
        mirrored = rng.random() < 0.5
        similar_size = lead.size * rng.lognormal(0, 0.15)
        if draw < 0.08:
            tint = np.eye(3)[rng.permutation(3)] * rng.lognormal(0, 0.3, 3)
            return Actor(lead.thing, similar_size, mirrored, tint)
        if draw < 0.5:
            same_class = self.stills.by_category[lead.thing.category]
            candidates = [self._choose(same_class) for _ in range(4)]
            thing = max(candidates, key=lambda one: (one is not lead.thing, one.segmented))
            if thing is not lead.thing:
                return Actor(thing, similar_size, mirrored)
        size = self.target_size * math.exp(rng.uniform(-0.7, 0.6))
        return Actor(self._pick_thing(0.8), size, mirrored)

    def _frame(
        self, lead: Actor, neighbour: Thing | None, extras: list[Actor]
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        rng, side = self.rng, self.side
        centre = side / 2 + rng.uniform(-1, 1, 2) * side * rng.choice([0.1, 0.32])
        pose = self._pose(lead, centre)
        outlines = [_transform(pose, lead.thing.outline)]
        # `owner` records which object shows at each pixel, to measure what hides what.
        owner = np.zeros((side, side), np.uint8)
        canvas = self._backdrop()
        cut_out = neighbour is None and rng.random() < (0.85 if lead.thing.segmented else 0.55)
        if not cut_out:
            self._warp(lead.thing.photo, pose, canvas)
        elif rng.random() < 0.5:
            self._keep_surroundings(lead, pose, canvas)
        if neighbour:
            outlines.append(_transform(pose, neighbour.outline))
        layers = [(0, lead, pose)] if cut_out else []
        shown = [True] * len(outlines)
        for actor in extras:
            near = centre + rng.normal(0, 0.8 * lead.size, 2)
            place = near if rng.random() < 0.3 else rng.uniform(0.12, 0.88, 2) * side
            extra_pose = self._pose(actor, place)
            shown.append(rng.random() < 0.75)
            if shown[-1]:
                depth = 0 if rng.random() < 0.4 else len(layers)
                layers.insert(depth, (len(outlines), actor, extra_pose))
            outlines.append(_transform(extra_pose, actor.thing.outline))
        order = [index for index, _, _ in layers]
        for rank, (_, actor, layer_pose) in enumerate(layers, 1):
            self._paste(actor, layer_pose, canvas, owner, rank)
        self._hide_part(canvas, owner, centre, lead.size)
        ranks = [order.index(index) + 1 if index in order else 0 for index in range(OBJECTS)]
        visible = [
            _visible_share(owner, outline, rank) * is_shown
            for outline, rank, is_shown in zip(outlines, ranks, shown, strict=True)
        ]
        if rng.random() < 0.6 * self.unrest:
            canvas, outlines = bend(canvas, outlines, rng)
        boxes = [np.concatenate([points.min(0), points.max(0)]) for points in outlines]
        return degrade(canvas, rng), np.array(boxes, np.float32), np.array(visible, np.float32)

    def _pose(self, actor: Actor, centre: np.ndarray) -> np.ndarray:
        """A random 2 x 3 map from the actor's photograph into the view."""
        rng = self.rng
        scale = actor.size / actor.thing.size * rng.lognormal(0, 0.13)
        stretch = rng.lognormal(0, 0.11 * math.sqrt(self.unrest))
        angle = rng.normal(0, 0.45 if rng.random() < 0.15 else 0.09) * self.unrest
        flip = -1 if actor.mirrored != (rng.random() < 0.1 * self.unrest) else 1
        cos, sin = math.cos(angle), math.sin(angle)
        shape = np.array([[flip * stretch, rng.normal(0, 0.06) * self.unrest], [0, 1 / stretch]])
        linear = scale * np.array([[cos, -sin], [sin, cos]]) @ shape
        return np.column_stack([linear, centre - linear @ actor.thing.centre])

    def _warp(self, photo: int, pose: np.ndarray, canvas: np.ndarray) -> None:
        """Draw a photograph over the canvas, from the pyramid level that avoids most aliasing."""
        scale = math.sqrt(abs(np.linalg.det(pose[:, :2])))
        level = min(max(int(-math.log2(scale) + self.rng.uniform(-0.7, 0.4)), 0), 2)
        linear = pose[:, :2] * 2**level
        # OpenCV counts from pixel centres, boxes from pixel corners.
        matrix = np.column_stack([linear, pose[:, 2] + linear.sum(1) / 2 - 0.5])
        source = self.stills.pyramids[photo][level]
        cv2.warpAffine(
            source, matrix, canvas.shape[1::-1], canvas, borderMode=cv2.BORDER_TRANSPARENT
        )

    def _backdrop(self) -> np.ndarray:
        rng, side = self.rng, self.side
        levels = self._choose(self.stills.pyramids)
        photo = levels[int(rng.random() < 0.4)]
        height, width = photo.shape[:2]
        if min(height, width) <= side or rng.random() < 0.1:
            return np.full((side, side, 3), PADDING_GREY, np.uint8)
        top, left = rng.integers(height - side), rng.integers(width - side)
        return photo[top : top + side, left : left + side].copy()

    def _keep_surroundings(self, lead: Actor, pose: np.ndarray, canvas: np.ndarray) -> None:
        """Show another part of the lead's own photograph, which has the same light and colours."""
        angle = self.rng.uniform(0, 2 * np.pi)
        step = np.array([math.cos(angle), math.sin(angle)])
        reach = 0.85 * self.side + lead.size
        moved = pose.copy()
        moved[:, 2] += step / np.abs(step).max() * reach
        self._warp(lead.thing.photo, moved, canvas)

    def _paste(
        self, actor: Actor, pose: np.ndarray, canvas: np.ndarray, owner: np.ndarray, rank: int
    ) -> None:
        rng, thing = self.rng, actor.thing
        outline = thing.outline
        if not thing.segmented:  # A ragged margin, so that the seam does not give the box away.
            margin = rng.uniform(0.95, 1.35) + rng.normal(0, 0.08, (len(outline), 1))
            outline = thing.centre + (outline - thing.centre) * margin
        points = _transform(pose, outline)
        left, top = np.clip(points.min(0) - 3, 0, self.side).astype(int)
        right, bottom = np.clip(points.max(0) + 4, 0, self.side).astype(int)
        if right - left < 2 or bottom - top < 2:
            return
        region = canvas[top:bottom, left:right]
        patch, local = region.copy(), pose - [[0, 0, left], [0, 0, top]]
        self._warp(thing.photo, local, patch)
        if actor.tint is not None:
            patch = cv2.transform(patch, actor.tint)
        if rng.random() < 0.3:
            patch = recolour(patch, rng)
        mask = _fill(points - (left, top), region.shape[:2])
        owner[top:bottom, left:right][mask > 127] = rank
        softness = rng.uniform(0.3, 0.8) if thing.segmented else rng.uniform(0.6, 2)
        alpha = cv2.GaussianBlur(mask.astype(np.float32) / 255, (0, 0), softness)
        region[:] = cv2.blendLinear(patch, region, alpha, 1 - alpha)

    def _hide_part(
        self, canvas: np.ndarray, owner: np.ndarray, centre: np.ndarray, size: float
    ) -> None:
        """Sometimes put a pole, a wall or the edge of the frame near the lead."""
        rng, draw = self.rng, self.rng.random()
        if draw > 0.22:
            return
        axis = int(rng.random() < 0.4)
        edge = int(np.clip(centre[axis] + rng.normal(0, 0.6) * size, 0, self.side))
        if draw < 0.1:
            span = slice(edge, None) if edge > centre[axis] - 0.1 * size else slice(0, edge)
            cover = np.full_like(canvas, PADDING_GREY)
        else:
            span = slice(edge, edge + int(size * rng.lognormal(-1, 0.8)) + 1)
            cover = self._backdrop()
        where = (span, slice(None)) if axis else (slice(None), span)
        canvas[where] = cover[where]
        owner[where] = 255


def _transform(pose: np.ndarray, points: np.ndarray) -> np.ndarray:
    return points @ pose[:, :2].T + pose[:, 2]


def _fill(points: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    sixteenths = np.round((points - 0.5) * 16).astype(np.int32)
    return cv2.fillPoly(np.zeros(shape, np.uint8), [sixteenths], (255,), shift=4)


def _visible_share(owner: np.ndarray, outline: np.ndarray, rank: int) -> float:
    showing = np.count_nonzero(_fill(outline, owner.shape) & (owner <= rank))
    return min(showing / max(cv2.contourArea(outline.astype(np.float32)), 1), 1)
