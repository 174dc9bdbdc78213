"""Views: regions of a frame, resampled so that their targets have the size a model sees best."""

import math
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import cv2
import numpy as np

from utt_deploy import boxes
from utt_deploy.bundle import ViewRules


class Views(ABC):
    """V views of one size. `members` holds the (V, N) indices of the targets in each."""

    members: np.ndarray

    @abstractmethod
    def render(self, frame: np.ndarray) -> np.ndarray:
        """The (V, H, W, 3) RGB views of a BGR frame."""

    def grid(self) -> list[np.ndarray] | None:
        """The frame's (V, H) rows and (V, W) columns that `render` samples, if that is all."""
        return None

    @abstractmethod
    def padding(self, frame_size: np.ndarray) -> np.ndarray:
        """(V, H, W) uint8, 1 where a view is outside the frame."""

    @abstractmethod
    def to_view(self, xyxy: np.ndarray) -> np.ndarray:
        """The members' (V, N, 4) boxes in view pixels, from all targets' boxes in the frame."""

    @abstractmethod
    def to_frame(self, xyxy: np.ndarray) -> np.ndarray: ...


class WholeFrame(Views):
    def __init__(self, frame_size: np.ndarray, rules: ViewRules, members: np.ndarray) -> None:
        short, long = sorted(map(int, frame_size))
        wanted, longest = rules.frame_sides or (short, long)
        if wanted * long > longest * short:
            wanted = round(longest * short / long)
        sides = [wanted * int(side) // short for side in frame_size]
        self.size = np.clip(sides, rules.min_side, rules.max_side).tolist()
        self.members, self.scale = members, np.tile(self.size / frame_size, 2)

    def render(self, frame: np.ndarray) -> np.ndarray:
        return cv2.cvtColor(cv2.resize(frame, self.size), cv2.COLOR_BGR2RGB)[None]

    def grid(self) -> list[np.ndarray]:
        return [
            ((np.arange(side) + 0.5) / scale - 0.5).clip(0, side / scale - 1)[None]
            for side, scale in zip(self.size[::-1], self.scale[1::-1], strict=True)
        ]

    def padding(self, frame_size: np.ndarray) -> np.ndarray:
        return np.zeros((1, *self.size[::-1]), np.uint8)

    def to_view(self, xyxy: np.ndarray) -> np.ndarray:
        return (xyxy[self.members] * self.scale).astype(np.float32)

    def to_frame(self, xyxy: np.ndarray) -> np.ndarray:
        return xyxy / self.scale


@dataclass
class ViewBatch(Views):
    """Regions of the frame, which cost the same whatever its size.

    Attributes:
        origins: (V, 2) frame position of each view's top left corner.
        scales: (V,) view pixels per frame pixel.
    """

    members: np.ndarray
    origins: np.ndarray
    scales: np.ndarray
    width: int
    height: int
    padding_value: int

    def render(self, frame: np.ndarray) -> np.ndarray:
        images = np.empty((len(self.scales), self.height, self.width, 3), np.uint8)
        placements = zip(images, self.origins.tolist(), self.scales.tolist(), strict=True)
        for image, (left, top), scale in placements:
            step = 1 / scale
            # OpenCV counts from pixel centres, boxes from pixel corners.
            shift = step / 2 - 0.5
            cv2.warpAffine(
                frame,
                np.array([[step, 0, left + shift], [0, step, top + shift]]),
                (self.width, self.height),
                image,
                flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
                borderValue=(self.padding_value,) * 3,
            )
            cv2.cvtColor(image, cv2.COLOR_BGR2RGB, image)
        return images

    def grid(self) -> list[np.ndarray]:
        return [
            self.origins[:, axis, None] + (np.arange(length) + 0.5) / self.scales[:, None] - 0.5
            for axis, length in ((1, self.height), (0, self.width))
        ]

    def padding(self, frame_size: np.ndarray) -> np.ndarray:
        down, across = (
            (places < -0.5) | (places > length - 0.5)
            for places, length in zip(self.grid(), frame_size[::-1], strict=True)
        )
        return (across[:, None] | down[..., None]).astype(np.uint8)

    def to_view(self, xyxy: np.ndarray) -> np.ndarray:
        corners = xyxy[self.members].reshape(len(self.scales), -1, 2) - self.origins[:, None]
        corners *= self.scales[:, None, None]
        return corners.reshape(len(self.scales), -1, 4).astype(np.float32)

    def to_frame(self, xyxy: np.ndarray) -> np.ndarray:
        corners = xyxy.reshape(len(self.scales), -1, 2) / self.scales[:, None, None]
        return (corners + self.origins[:, None]).reshape(xyxy.shape)


def search_views(xyxy: np.ndarray, rules: ViewRules) -> Iterator[ViewBatch]:
    """A full-size crop for each target, for the decoder to search."""
    return _crops(xyxy, np.arange(len(xyxy)), rules.crop_size, rules.crop_size, rules)


def following_views(xyxy: np.ndarray, rules: ViewRules) -> Iterator[ViewBatch]:
    """The fewest pixels that show each target with the margin that the transformer pools.

    Targets of about one size and region share a view once that is cheaper than a crop each.
    """
    sizes = np.sqrt(boxes.areas(xyxy))
    reach = boxes.extents(xyxy) * rules.pool_context
    crop_sides = np.minimum(reach * (rules.target_size / sizes)[:, None], rules.crop_size)
    if len(xyxy) == 1:  # The commonest case has nothing to group.
        width, height = round_sides(crop_sides[0], rules)
        yield from _crops(xyxy, np.arange(1), width, height, rules)
        return
    octaves = np.round(np.log2(sizes / rules.target_size))
    # A region is small enough that its targets fit one view at any scale within their octave.
    region_side = (rules.max_side - rules.crop_size) / math.sqrt(2) * 2**octaves
    regions = boxes.centres(xyxy) // region_side[:, None]
    groups = defaultdict(list)
    for index, key in enumerate(np.column_stack([octaves, regions]).tolist()):
        groups[tuple(key)].append(index)

    alone = []
    for group in groups.values():
        for start in range(0, len(group), rules.max_targets):
            members = np.array(group[start : start + rules.max_targets])
            if len(members) > 1:
                scale = rules.target_size / np.exp(np.log(sizes[members]).mean())
                shared = _shared_view(xyxy, members, scale, crop_sides[members].max(0), rules)
                if shared.width * shared.height < crop_sides[members].prod(1).sum():
                    yield shared
                    continue
            alone += members.tolist()
    # Upright and lying crops go in separate batches, so that neither pads the other.
    indices = np.array(alone, int)
    is_upright = crop_sides[indices, 1] > crop_sides[indices, 0]
    for members in (indices[is_upright], indices[~is_upright]):
        if len(members):
            width, height = round_sides(crop_sides[members].max(0), rules)
            yield from _crops(xyxy, members, width, height, rules)


def _shared_view(
    xyxy: np.ndarray, members: np.ndarray, scale: float, margin: np.ndarray, rules: ViewRules
) -> ViewBatch:
    points = boxes.centres(xyxy[members])
    low, high = points.min(0), points.max(0)
    width, height = round_sides((high - low) * scale + margin, rules)
    origin = (low + high - np.array([width, height]) / scale) / 2
    return ViewBatch(
        members[None], origin[None], np.array([scale]), width, height, rules.padding_value
    )


def _crops(
    xyxy: np.ndarray, indices: np.ndarray, width: int, height: int, rules: ViewRules
) -> Iterator[ViewBatch]:
    for start in range(0, len(indices), rules.max_views):
        members = indices[start : start + rules.max_views]
        chosen = xyxy[members]
        scales = rules.target_size / np.sqrt(boxes.areas(chosen))
        origins = boxes.centres(chosen) - np.array([width / 2, height / 2]) / scales[:, None]
        yield ViewBatch(members[:, None], origins, scales, width, height, rules.padding_value)


def round_sides(sides: np.ndarray, rules: ViewRules) -> list[int]:
    multiples = np.ceil(sides / rules.side_multiple) * rules.side_multiple
    return np.clip(multiples, rules.min_side, rules.max_side).astype(int).tolist()
