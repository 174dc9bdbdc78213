"""A bundle loaded on a backend. It holds no tracks, so any number of trackers can share it."""

import threading
from collections.abc import Callable, Hashable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from utt_deploy import backends
from utt_deploy.bundle import CROPPER, REFINER, read_bundle
from utt_deploy.errors import BackendError, InputError
from utt_deploy.export.on_demand import cached_export
from utt_deploy.storage import SHIPPED_MODEL, SHIPPED_WEIGHTS, file_sha256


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
        self.has_presence = "presence" in self.bundle.graphs["target_transformer"].outputs
        self.has_search = "global_search" in self.bundle.graphs
        self.has_refiner = REFINER in self.bundle.graphs
        # A GPU cuts the views itself, and runs faster if their counts come from a small set.
        self.is_resident = CROPPER in self._graphs
        self._loading, self._sharing = threading.Lock(), threading.Lock()
        self._shared: dict[Hashable, Any] = {}

    def __str__(self) -> str:
        return f"{self.bundle.name} with {self.backend}, {self.precision}"

    @property
    def precision(self) -> str:
        """The bundle's, and "+fp32" if this GPU could run some graph only in that."""
        return self.bundle.precision + "+fp32" * bool(self.backend.widened)

    def load(self, names: Iterable[str]) -> None:
        """Make those of these graphs ready that the bundle has, if they are not."""
        if wanted := set(names) & self.bundle.graphs.keys() - self._graphs.keys():
            with self._loading:
                self._graphs |= self.backend.load_bundle(self.bundle, wanted - self._graphs.keys())

    def load_ahead(self, name: str) -> None:
        """Load a graph that the first frames do not need. Before its use, call `load` to wait."""

        def load_quietly() -> None:
            with suppress(BackendError):  # That call raises it.
                self.load([name])

        if self.backend.device != "cpu":  # Building an engine takes too long to hold up a frame.
            self.load([name])
        elif not self.is_loaded(name):
            threading.Thread(target=load_quietly, name="utt-load").start()

    def is_loaded(self, name: str) -> bool:
        return name in self._graphs

    def shared(self, key: Hashable, make: Callable[[], Any]) -> Any:
        """Something that all of this model's trackers use, made by the first to ask."""
        with self._sharing:
            if key not in self._shared:
                self._shared[key] = make()
            return self._shared[key]

    def call(
        self, job: backends.Job, name: str, tensors: dict[str, Any], *, keep: bool = False
    ) -> dict[str, Any]:
        """Add a loaded graph to a job, with those of the tensors that it takes."""
        inputs = {key: tensors[key] for key in self.bundle.graphs[name].inputs}
        return job.call(self._graphs[name], inputs, keep=keep)
