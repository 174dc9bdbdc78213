"""Short synthetic clips made from photographs: the same objects, moved, bent, lit and hidden."""

import math

import cv2
import numpy as np

from utt_deploy.bundle import PADDING_GREY
from utt_deploy.training.cast import COLOUR_BANDS, Actor, Casting
from utt_deploy.training.clips import MASK_STRIDE, OBJECTS, Clip
from utt_deploy.training.degrade import bend, degrade, degrade_clip, recolour
from utt_deploy.training.poses import Pose, fill
from utt_deploy.training.stills import Stills, Thing

# Objects in a calm clip change shape this much less, as in neighbouring frames of a video.
CALM_UNREST = 0.3


class SceneMaker:
    """Draws a clip of `view_size` pixels whose first object is about `target_size` pixels."""

    def __init__(
        self,
        stills: Stills,
        rng: np.random.Generator,
        view_size: int,
        target_size: float,
        *,
        calm: bool,
    ) -> None:
        self.stills, self.rng, self.side = stills, rng, view_size
        self.casting = Casting(stills, rng, target_size)
        self.unrest = CALM_UNREST if calm else 1.0

    def clip(self, length: int) -> Clip:
        rng, casting = self.rng, self.casting
        lead = casting.lead()
        neighbour = casting.neighbour(lead.thing) if rng.random() < 0.4 else None
        extras = [casting.extra(lead) for _ in range(OBJECTS - 1 - bool(neighbour))]
        leads = [lead] * length
        if not neighbour and rng.random() < 0.35 * self.unrest:
            leads[0] = casting.stand_in(lead, [extra.thing for extra in extras]) or lead
        frames = [self._frame(actor, neighbour, extras) for actor in leads]
        images, truth, visible, masks = (np.stack(part) for part in zip(*frames, strict=True))
        return Clip(
            degrade_clip(images, rng), truth, visible, masks, np.zeros(images.shape[:3], np.uint8)
        )

    def _frame(
        self, lead: Actor, neighbour: Thing | None, extras: list[Actor]
    ) -> tuple[np.ndarray, ...]:
        rng, side, thing = self.rng, self.side, lead.thing
        centre = side / 2 + rng.uniform(-1, 1, 2) * side * (0.1 if rng.random() < 0.5 else 0.32)
        cut_out = neighbour is None and rng.random() < (0.75 if thing.segmented else 0.5)
        cut_out |= lead.costume is not None
        pose = self._pose(lead, centre, is_free=cut_out)
        outlines = [pose.apply(thing.outline)]
        canvas = self._backdrop()
        if not cut_out:
            pose.draw(self.stills.pyramid(thing.photo), canvas, rng)
        elif rng.random() < 0.6:
            self._keep_surroundings(lead, pose, canvas)
        if neighbour:
            outlines.append(pose.apply(neighbour.outline))
        layers = [(0, lead, pose)] if cut_out else []
        shown = [True] * len(outlines)
        for actor in extras:
            near = centre + rng.normal(0, 0.8 * lead.size, 2)
            place = near if rng.random() < 0.35 else rng.uniform(0.12, 0.88, 2) * side
            extra_pose = self._pose(actor, place, is_free=True)
            shown.append(rng.random() < 0.8)
            if shown[-1]:
                depth = 0 if rng.random() < 0.4 else len(layers)
                layers.insert(depth, (len(outlines), actor, extra_pose))
            outlines.append(extra_pose.apply(actor.thing.outline))
        # `owner` records which layer shows at each pixel, to measure what hides what.
        owner, ranks = np.zeros((side, side), np.uint8), [0] * OBJECTS
        for rank, (index, actor, layer_pose) in enumerate(layers, 1):
            self._paste(actor, layer_pose, canvas, owner, rank)
            ranks[index] = rank
        self._hide_part(canvas, owner, centre, lead.size)
        if rng.random() < 0.4 * self.unrest:
            canvas, owner, outlines = bend(canvas, owner, outlines, rng)
        things = [thing, *([neighbour] if neighbour else []), *(actor.thing for actor in extras)]
        labels = (_label(owner, *one) for one in zip(things, outlines, ranks, shown, strict=True))
        truth, visible, masks = (np.array(part, np.float32) for part in zip(*labels, strict=True))
        return degrade(canvas, rng), truth, visible, masks.transpose(1, 2, 0)

    def _pose(self, actor: Actor, centre: np.ndarray, *, is_free: bool) -> Pose:
        """A random pose. An object that is free of its background can also move its parts."""
        rng, thing = self.rng, actor.thing
        scale = actor.size / thing.size * rng.lognormal(0, 0.13)
        stretch = rng.lognormal(0, 0.11 * math.sqrt(self.unrest))
        angle = rng.normal(0, 0.45 if rng.random() < 0.15 else 0.09) * self.unrest
        flip = -1 if actor.mirrored != (rng.random() < 0.1 * self.unrest) else 1
        cos, sin = math.cos(angle), math.sin(angle)
        shape = np.array([[flip * stretch, rng.normal(0, 0.06) * self.unrest], [0, 1 / stretch]])
        linear = scale * np.array([[cos, -sin], [sin, cos]]) @ shape
        pose = Pose(linear, centre - linear @ thing.centre)
        if is_free and thing.segmented:
            for _ in range(rng.integers(3)):
                pose = pose.jointed(thing.outline, self.unrest, rng)
        return pose

    def _backdrop(self) -> np.ndarray:
        rng, side = self.rng, self.side
        if rng.random() < 0.1:
            return np.full((side, side, 3), PADDING_GREY, np.uint8)
        photo = self.stills.pyramid(int(rng.integers(len(self.stills.photos))))[rng.integers(2)]
        top, left = (rng.integers(max(length - side, 1)) for length in photo.shape[:2])
        part = photo[top : top + side, left : left + side]
        height, width = part.shape[:2]
        return cv2.copyMakeBorder(part, 0, side - height, 0, side - width, cv2.BORDER_REFLECT)

    def _keep_surroundings(self, lead: Actor, pose: Pose, canvas: np.ndarray) -> None:
        """Show the lead's own background with the lead painted out, as if it had walked on."""
        rng, pyramid = self.rng, self.stills.pyramid(lead.thing.photo)
        left_behind = pose.moved(rng.normal(0, 0.6 * lead.size, 2))
        hole = left_behind.apply(lead.thing.outline)
        extent = np.ptp(hole, axis=0)
        # Paint with what lies beside the hole, on its narrow side.
        step = (extent + 6) * np.eye(2)[extent.argmin()] * (1 if rng.random() < 0.5 else -1)
        paint = canvas.copy()
        left_behind.moved(step).draw(pyramid, paint, rng)
        left_behind.draw(pyramid, canvas, rng)
        mask = cv2.blur(cv2.dilate(fill(hole, canvas.shape[:2]), np.ones((7, 7), np.uint8)), (5, 5))
        alpha = mask.astype(np.float32) / 255
        canvas[:] = cv2.blendLinear(paint, canvas, alpha, 1 - alpha)

    def _paste(
        self, actor: Actor, pose: Pose, canvas: np.ndarray, owner: np.ndarray, rank: int
    ) -> None:
        rng, thing = self.rng, actor.thing
        outline = thing.outline
        if not thing.segmented:  # A ragged margin, so that the seam does not give the box away.
            margin = rng.uniform(0.95, 1.35) + rng.normal(0, 0.08, (len(outline), 1))
            outline = thing.centre + (outline - thing.centre) * margin
        points = pose.apply(outline)
        low, high = points.min(0), points.max(0)
        left, top, right, bottom = np.clip([*low - 3, *high + 4], 0, self.side).astype(int).tolist()
        if right - left < 2 or bottom - top < 2:
            return
        region = canvas[top:bottom, left:right]
        patch = region.copy()
        pose.draw(self.stills.pyramid(thing.photo), patch, rng, (left, top))
        if actor.tint is not None:
            patch = cv2.transform(patch, actor.tint)
        if actor.costume is not None:
            bands = low[1] + (high - low)[1] * (np.arange(COLOUR_BANDS) + 0.5) / COLOUR_BANDS
            rows = [np.interp(np.arange(top, bottom), bands, one) for one in actor.costume.T]
            patch = np.clip(patch + np.transpose(rows)[:, None], 0, 255).astype(np.uint8)
        elif rng.random() < 0.3:
            patch = recolour(patch, rng)
        mask = fill(points - (left, top), region.shape[:2])
        owner[top:bottom, left:right][mask > 127] = rank
        softness = rng.uniform(0.3, 1) if thing.segmented else rng.uniform(0.6, 2)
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


def _label(
    owner: np.ndarray, thing: Thing, outline: np.ndarray, rank: int, is_shown: bool
) -> tuple[np.ndarray, float, np.ndarray]:
    """An object's box, the share of it that shows, and its mask."""
    showing = fill(outline, owner.shape) * ((owner <= rank) & is_shown)
    share = cv2.countNonZero(showing) / max(cv2.contourArea(outline.astype(np.float32)), 1)
    cells = len(owner) // MASK_STRIDE
    mask = cv2.resize(showing, (cells, cells), interpolation=cv2.INTER_AREA) / np.float32(255)
    box = np.concatenate([outline.min(0), outline.max(0)])
    return box, min(share, 1), mask if thing.segmented else np.full_like(mask, -1)
