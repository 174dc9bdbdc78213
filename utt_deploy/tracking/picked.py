"""The list of objects that the user picked. A policy says how they are followed."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from utt_deploy.tracking.camera import Moment
from utt_deploy.tracking.model import Model
from utt_deploy.tracking.sight import Sight
from utt_deploy.tracking.table import track_table
from utt_deploy.tracking.views import search_views


class PickedTargets(ABC):
    def __init__(self, model: Model, **columns: Any) -> None:
        self.model = model
        self.table = track_table(model.look_shape, visible=True, **columns)
        self._fresh_crops: dict[int, np.ndarray] = {}

    def put(self, target_id: int, sight: Sight, xyxy: np.ndarray, label: str) -> None:
        """Start to follow the object in a (1, 4) box, under an ID that is not in use."""
        self.table.append(id=[target_id], xyxy=xyxy, label=label, template=self._look(sight, xyxy))
        self._fresh_crops[target_id] = _crop(sight, xyxy)

    def remove(self, target_id: int) -> None:
        self.table.drop(self.table["id"] == target_id)
        self._fresh_crops.pop(target_id, None)

    def follow(self, sight: Sight, moment: Moment) -> None:
        if len(self.table):
            self._move(sight, self._rows_that_may_have_moved(sight), moment)

    @abstractmethod
    def _look(self, sight: Sight, xyxy: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def _move(self, sight: Sight, rows: np.ndarray, moment: Moment) -> None: ...

    def _rows_that_may_have_moved(self, sight: Sight) -> np.ndarray:
        """On the very picture that a target was picked in, the user's box is the answer."""
        if not self._fresh_crops:
            return np.arange(len(self.table))
        fresh, self._fresh_crops = self._fresh_crops, {}
        rows = zip(self.table["id"].tolist(), self.table["xyxy"][:, None], strict=True)
        unchanged = [
            key in fresh and np.array_equal(fresh[key], _crop(sight, xyxy)) for key, xyxy in rows
        ]
        return np.flatnonzero(~np.array(unchanged))


def _crop(sight: Sight, xyxy: np.ndarray) -> np.ndarray:
    return next(search_views(xyxy, sight.rules)).render(sight.frame)
