"""Synthetic clips for the refiner: patches around a roughly right box."""

from dataclasses import replace
from typing import NamedTuple

import cv2
import numpy as np

from utt_deploy import boxes
from utt_deploy.bundle import CLOSE_UP_SIDE as SIDE
from utt_deploy.bundle import PADDING_GREY
from utt_deploy.datasets.photos import Label
from utt_deploy.training.cast import Actor
from utt_deploy.training.degrade import degrade, degrade_clip
from utt_deploy.training.poses import fill
from utt_deploy.training.scenes import SceneMaker
from utt_deploy.training.stills import Stills, Thing, as_thing

# The first frame has the exact box and gives the look; the others are fitted.
FRAMES, EXACT, MASK_SIDE = 4, 0.01, SIDE // 4
# Users also pick a part of something, such as a head, or two things as one, such as a horse and
# its rider.
PART_SHARE, PAIR_SHARE = 0.1, 0.25
ABSENT_SHARE = 0.07
# A tracked box can creep over a neighbour, or shrink to a part, and has to be brought back.
ASTRAY_SHARE = 0.3


class CloseUp(NamedTuple):
    """A patch, the true edges in box units, and how much of the object shows."""

    images: np.ndarray
    truth: np.ndarray
    visible: np.ndarray
    masks: np.ndarray


class CloseUpMaker(SceneMaker):
    def __init__(self, stills: Stills, rng: np.random.Generator, *, calm: bool) -> None:
        super().__init__(stills, rng, SIDE, SIDE / 2, calm=calm)

    def close_ups(self) -> CloseUp:
        rng, casting = self.rng, self.casting
        lead = casting.mover()
        extras = [casting.extra(lead) for _ in range(2)]
        figure, draw = [lead], rng.random()
        if draw < PART_SHARE:
            figure = [replace(lead, thing=self._part_of(lead.thing))]
        elif draw < PART_SHARE + PAIR_SHARE and (partner := self._partner_of(lead.thing)):
            figure.append(replace(lead, thing=partner))
        first = figure
        if figure == [lead] and rng.random() < 0.85 * self.unrest:
            first = [casting.stand_in(lead, [extra.thing for extra in extras]) or lead]
        frames = [self._close_up(first, extras, EXACT)]
        for _ in range(FRAMES - 1):
            error = rng.uniform(0.03, 0.27)
            if rng.random() < ABSENT_SHARE and extras[0].thing.photo != lead.thing.photo:
                other = self._close_up(extras[:1], extras[1:], error)
                frames.append(other._replace(visible=0 * other.visible, masks=0 * other.masks))
            else:
                frames.append(self._close_up(figure, extras, error))
        clip = CloseUp(*(np.stack(part) for part in zip(*frames, strict=True)))
        return clip._replace(images=degrade_clip(clip.images, rng))

    def _part_of(self, thing: Thing) -> Thing:
        extent = np.maximum(thing.extent * self.rng.uniform(0.25, 0.7, 2), 12)
        extent = np.minimum(extent, 2 * extent.min())
        centre = thing.centre + (thing.extent - extent) / 2 * self.rng.uniform(-1, 1, 2)
        xyxy = boxes.from_centres(centre[None], extent[None])[0]
        return as_thing(Label(thing.category, xyxy), thing.photo)

    def _partner_of(self, thing: Thing) -> Thing | None:
        touching = [
            other
            for other in self.stills.by_photo[thing.photo]
            if other.category != thing.category
            and other.segmented == thing.segmented
            and 0.4 < other.size / thing.size < 2.5
            and (np.abs(other.centre - thing.centre) < 0.4 * (other.extent + thing.extent)).all()
        ]
        return self.casting.choose(touching) if touching else None

    def _close_up(self, figure: list[Actor], extras: list[Actor], error: float) -> CloseUp:
        """`error` is the spread of each edge of the given box, in box sizes."""
        rng, lead = self.rng, figure[0]
        is_cut_out = lead.costume is not None or rng.random() < 0.1 + 0.55 * lead.thing.segmented
        pose = self._pose(lead, np.zeros(2), is_free=is_cut_out)
        points = pose.apply(np.concatenate([actor.thing.outline for actor in figure]))
        xyxy = np.concatenate([points.min(0), points.max(0)])[None]
        is_astray = error > EXACT and rng.random() < ASTRAY_SHARE
        given = self._astray(xyxy) if is_astray else xyxy
        error *= 0.5 if is_astray else 1
        centre = boxes.centres(given) + boxes.extents(given) * rng.normal(0, 0.7 * error, 2)
        growth = rng.lognormal(0, 1.1 * error, 2) * rng.lognormal(0, 0.7 * error)
        zoom = SIDE / 2 / (boxes.extents(given)[0] * growth)
        shift = SIDE / 2 - zoom * centre[0]
        pose = pose.stretched(zoom, shift)

        canvas = self._stretched_backdrop(zoom)
        if not is_cut_out:
            pose.draw(self.stills.pyramid(lead.thing.photo), canvas, rng)
        elif rng.random() < 0.5:
            self._keep_surroundings(lead, pose, canvas)
        owner = np.zeros((SIDE, SIDE), np.uint8)
        mask = np.maximum.reduce([fill(pose.apply(a.thing.outline), owner.shape) for a in figure])
        area = max(cv2.countNonZero(mask), 1)
        # Layers are numbered: 1 behind the target, 2 the target, 3 and more before it.
        layers = [(2, actor, pose) for actor in figure if is_cut_out]
        if not is_cut_out:
            owner[mask > 0] = 2
        for actor in extras:
            if rng.random() < (0.4 if is_cut_out else 0.15) + 0.2 * is_astray:
                place = rng.normal(0, 0.9 * lead.size, 2)
                if is_astray and boxes.areas(given) > boxes.areas(xyxy):
                    place = 0.3 * place + 2 * boxes.centres(given - xyxy)[0]
                other = self._pose(actor, place, is_free=True).stretched(zoom, shift)
                layers.append((1 if is_cut_out and rng.random() < 0.65 else 3, actor, other))
        for rank, actor, layer_pose in sorted(layers, key=lambda layer: layer[0]):
            self._paste(actor, layer_pose, canvas, owner, rank)
        if error > EXACT:
            self._hide_part(canvas, owner, np.full(2, SIDE / 2), lead.size)
        mask *= owner == 2
        masks = cv2.resize(mask, (MASK_SIDE,) * 2, interpolation=cv2.INTER_AREA) / np.float32(255)
        truth = (xyxy[0] * np.tile(zoom, 2) + np.tile(shift, 2) - SIDE / 4) / (SIDE / 2)
        return CloseUp(
            self._framed(degrade(canvas, rng), truth),
            truth.clip(-0.5, 1.5).astype(np.float32),
            np.array(cv2.countNonZero(mask) / area, np.float32),
            masks if lead.thing.segmented else np.full_like(masks, -1),
        )

    def _astray(self, xyxy: np.ndarray) -> np.ndarray:
        """A (1, 4) box with one or two edges far out, or far in."""
        rng, outwards = self.rng, np.zeros(4)
        edges = rng.choice(4, rng.integers(1, 3), replace=False, p=(0.3, 0.2, 0.3, 0.2))
        reach = (0.2, 1.3) if rng.random() < 0.6 else (-0.4, -0.15)
        outwards[edges] = rng.uniform(*reach, len(edges))
        return xyxy + outwards * (-1, -1, 1, 1) * np.tile(boxes.extents(xyxy), 2)

    def _framed(self, image: np.ndarray, truth: np.ndarray) -> np.ndarray:
        """A patch around a large object passes the edges of the frame."""
        if self.rng.random() > 0.25:
            return image
        margins = self.rng.exponential(0.5, 4) * (-1, -1, 1, 1)
        left, top, right, bottom = ((truth + margins + 0.5) * SIDE / 2).clip(0).astype(int)
        framed = np.full_like(image, PADDING_GREY)
        framed[top:bottom, left:right] = image[top:bottom, left:right]
        return framed

    def _stretched_backdrop(self, zoom: np.ndarray) -> np.ndarray:
        rng = self.rng
        photo = self.stills.pyramid(int(rng.integers(len(self.stills.photos))))[rng.integers(2)]
        linear = np.diag(zoom / np.sqrt(zoom.prod()) * rng.uniform(0.9, 1.6))
        spare = np.maximum(linear @ photo.shape[1::-1] - SIDE, 0)
        matrix = np.column_stack([linear, -spare * rng.random(2)])
        return cv2.warpAffine(photo, matrix, (SIDE, SIDE), borderMode=cv2.BORDER_REFLECT)
