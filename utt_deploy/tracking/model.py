"""A bundle loaded on a backend. It holds no tracks, so any number of trackers can share it."""

import threading
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any

from utt_deploy import backends
from utt_deploy.bundle import read_bundle
from utt_deploy.errors import InputError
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
        # A backend has one set of buffers for a graph, so trackers on other threads take turns.
        self._lock = threading.Lock()

    def load(self, names: Iterable[str]) -> None:
        """Make those of these graphs ready that the bundle has, if they are not."""
        with self._lock:
            wanted = set(names) & self.bundle.graphs.keys() - self._graphs.keys()
            self._graphs |= self.backend.load_bundle(self.bundle, wanted)

    def run(self, name: str, tensors: dict[str, Any], keep: Collection[str] = ()) -> dict[str, Any]:
        """Run a loaded graph on those of the tensors that it takes; see `Graph.run`."""
        inputs = {key: tensors[key] for key in self.bundle.graphs[name].inputs}
        with self._lock:
            return self._graphs[name].run(inputs, keep)
