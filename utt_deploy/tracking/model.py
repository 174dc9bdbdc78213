"""A bundle loaded on a backend. It holds no tracks, so any number of trackers can share it."""

import threading
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from utt_deploy import backends
from utt_deploy.bundle import read_bundle
from utt_deploy.errors import InputError
from utt_deploy.export.on_demand import cached_export
from utt_deploy.storage import SHIPPED_MODEL, SHIPPED_WEIGHTS, file_sha256
from utt_deploy.tracking.views import ViewBatch, following_views, search_views


class Sighting(NamedTuple):
    """Where N targets are: (N, 4) boxes, (N,) presence in 0..1 and, after a search, their looks."""

    xyxy: np.ndarray
    presence: np.ndarray
    looks: np.ndarray


class Model:
    """Load a bundle folder, or "utt-nano", which is exported on first use and cached.

    Args:
        backend: "auto" takes the fastest that works; any other is obtained or fails.
        device: likewise.
        threads: CPU threads for a graph; by default, one for each core, up to 8.
    """

    def __init__(
        self,
        bundle: str | Path = SHIPPED_MODEL,
        *,
        backend: backends.BackendName = "auto",
        device: backends.Device = "auto",
        threads: int | None = None,
    ) -> None:
        if threads is not None and threads < 1:
            raise InputError(f"threads must be 1 or more, got {threads}")
        if isinstance(bundle, str) and bundle.lower() == SHIPPED_MODEL:
            bundle = cached_export("bundle", SHIPPED_MODEL, file_sha256(SHIPPED_WEIGHTS))
        self.bundle = read_bundle(Path(bundle))
        self.backend, self._graphs = backends.load_bundle(self.bundle, backend, device, threads)
        self.look_shape = tuple(self.bundle.graphs["decoder"].inputs["targets"].opt[2:])
        # A backend reuses its device buffers, so trackers on other threads take turns.
        self._lock = threading.Lock()

    def embed(self, frame: np.ndarray, xyxy: np.ndarray, *, for_search: bool) -> np.ndarray:
        """How the objects in these boxes look, seen as `locate` will see them."""
        looks = np.empty((len(xyxy), *self.look_shape), np.float32)
        for batch in self._views(xyxy, for_search):
            with self._lock:
                features = self._features(frame, batch)
                looks[batch.members] = self._encode(features, batch.to_view(xyxy))
        return looks

    def locate(
        self, frame: np.ndarray, expected: np.ndarray, templates: np.ndarray, *, search: bool
    ) -> Sighting:
        """Find each template near its `expected` box.

        With `search` the decoder looks over a whole crop. Without, the target transformer starts
        from the expected box, which is cheaper but only reaches about half the object's size.
        """
        looks = np.empty_like(templates if search else templates[:0])
        found = Sighting(np.empty_like(expected), np.empty(len(expected)), looks)
        for batch in self._views(expected, search):
            with self._lock:
                features = self._features(frame, batch)
                inputs = {
                    "features": features,
                    "targets": templates[batch.members],
                    "boxes": batch.to_view(expected),
                }
                if search:
                    first = self._graphs["decoder"].run(inputs, keep=("decoded", "proposals"))
                    inputs |= {"targets": first["decoded"], "boxes": first["proposals"]}
                result = self._graphs["target_transformer"].run(inputs)
                if search:
                    looks[batch.members] = self._encode(features, result["moved"])
            found.xyxy[batch.members] = batch.to_frame(result["moved"])
            found.presence[batch.members] = result["presence"]
        return found

    def _views(self, xyxy: np.ndarray, search: bool) -> Iterable[ViewBatch]:
        if not len(xyxy):
            return ()
        return (search_views if search else following_views)(xyxy, self.bundle.views)

    def _features(self, frame: np.ndarray, batch: ViewBatch) -> Any:
        images = batch.render(frame)
        return self._graphs["backbone"].run({"images": images}, keep=("features",))["features"]

    def _encode(self, features: Any, xyxy: np.ndarray) -> np.ndarray:
        return self._graphs["target_encoder"].run({"features": features, "boxes": xyxy})["targets"]
