"""Picked objects, followed by the rule of the paper's authors: no score, smoothing or loss."""

import math

import cv2
import numpy as np

from utt_deploy import boxes
from utt_deploy.bundle import ViewRules
from utt_deploy.tracking.camera import Moment
from utt_deploy.tracking.picked import PickedTargets
from utt_deploy.tracking.sight import Sight
from utt_deploy.tracking.views import Views


class AuthorsCrop(Views):
    """Their crop around one box. Its ways of rounding decide the published figures."""

    def __init__(self, xyxy: np.ndarray, row: int, rules: ViewRules) -> None:
        self.members, self.side = np.array([[row]]), rules.crop_size
        self.centre, self.extent = boxes.centres(xyxy)[row], boxes.extents(xyxy)[row]
        self.covered = math.ceil(rules.crop_context * math.sqrt(self.extent.prod()))
        self.origin = np.rint(self.centre - self.covered / 2).astype(int)
        self.scale = self.side / self.covered

    def render(self, frame: np.ndarray) -> np.ndarray:
        (left, top), (right, bottom) = self._shown(np.array(frame.shape[1::-1]))
        x, y = self.origin
        crop = np.zeros((self.covered, self.covered, 3), np.uint8)
        crop[top:bottom, left:right] = frame[y + top : y + bottom, x + left : x + right]
        return cv2.cvtColor(cv2.resize(crop, (self.side, self.side)), cv2.COLOR_BGR2RGB)[None]

    def padding(self, frame_size: np.ndarray) -> np.ndarray:
        places = np.arange(self.covered)[:, None]
        start, end = self._shown(frame_size)
        across, down = ((places < start) | (places >= end)).astype(float).T.copy()
        across = cv2.resize(across[None], (self.side, 1))
        down = cv2.resize(down[:, None], (1, self.side))
        return (across + down > 0).astype(np.uint8)[None]

    def to_view(self, xyxy: np.ndarray) -> np.ndarray:
        """The box that the crop was cut for, which they take to be exactly in its middle."""
        half = self.scale * self.extent / 2
        return (self.side / 2 + np.concatenate([-half, half], dtype=np.float32))[None, None]

    def to_frame(self, xyxy: np.ndarray) -> np.ndarray:
        return xyxy / self.scale + np.tile(self.centre - 0.5 - self.covered / 2, 2)

    def _shown(self, frame_size: np.ndarray) -> np.ndarray:
        """Where the frame starts and ends in the crop. They leave out its last row and column."""
        return np.clip([-self.origin, frame_size - 1 - self.origin], 0, self.covered).astype(int)


class PaperTargets(PickedTargets):
    def _look(self, sight: Sight, xyxy: np.ndarray) -> np.ndarray:
        return sight.embed(xyxy, for_search=True, views=[AuthorsCrop(xyxy, 0, sight.rules)])

    def _move(self, sight: Sight, rows: np.ndarray, moment: Moment) -> None:
        before, templates = self.table["xyxy"][rows], self.table["template"][rows]
        crops = (AuthorsCrop(before, row, sight.rules) for row in range(len(before)))
        seen = sight.locate(before, templates, search=True, views=crops).xyxy
        start = np.clip(seen[:, :2], 0, sight.size - boxes.MIN_SIDE)
        end = np.clip(seen[:, 2:], boxes.MIN_SIDE, sight.size)
        self.table["xyxy"][rows] = np.hstack([start, np.maximum(end, start + boxes.MIN_SIDE)])
