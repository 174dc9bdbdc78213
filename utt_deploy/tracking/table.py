"""Track state as columns of arrays, so that a frame's work is a few vector operations."""

from typing import Any

import numpy as np

from utt_deploy.detectors.detections import UNNAMED


class Table:
    """Named columns of equal length. Each is declared by its value in a new row."""

    def __init__(self, **defaults: Any) -> None:
        self._defaults = {name: np.asarray(value) for name, value in defaults.items()}
        self._columns = {name: value[None][:0] for name, value in self._defaults.items()}

    def __len__(self) -> int:
        return len(self["id"])

    def __getitem__(self, name: str) -> np.ndarray:
        return self._columns[name]

    def __setitem__(self, name: str, values: Any) -> None:
        self._columns[name][...] = values

    def append(self, **values: Any) -> None:
        """Add a row for each `id`."""
        count = len(values["id"])
        for name, default in self._defaults.items():
            rows = np.empty((count, *default.shape), default.dtype)
            rows[...] = values.get(name, default)
            self._columns[name] = np.concatenate([self[name], rows])

    def drop(self, unwanted: np.ndarray) -> None:
        if unwanted.any():
            self._columns = {name: column[~unwanted] for name, column in self._columns.items()}


def track_table(look_shape: tuple[int, ...], **more: Any) -> Table:
    """The columns that every track has. Velocity is in pixels a second."""
    return Table(
        id=np.int64(0),
        xyxy=np.zeros(4),
        velocity=np.zeros(2),
        score=1.0,
        label=np.array(UNNAMED, object),
        template=np.zeros(look_shape, np.float32),
        **more,
    )
