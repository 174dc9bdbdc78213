"""What tracking needs from an inference library."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any

import numpy as np

from utt_deploy.bundle import Bundle, GraphFile

Tensors = dict[str, Any]


class Resident:
    """A large input that several jobs read. A backend uploads it once, and may keep that `copy`."""

    def __init__(self, array: np.ndarray) -> None:
        self.array, self.shape = array, array.shape
        self.copy: Any = None


class Graph:
    def __init__(self, backend: "Backend", outputs: Iterable[str]) -> None:
        self.backend, self.outputs = backend, list(outputs)

    def run(self, inputs: Tensors) -> dict[str, np.ndarray]:
        job = self.backend.job()
        return job.finish([job.call(self, inputs)])[0]


class Job(ABC):
    """Calls of graphs whose tensors stay on the device until the caller needs a result."""

    @abstractmethod
    def call(self, graph: Any, inputs: Tensors, *, keep: bool = False) -> Tensors:
        """The outputs, which are only good as inputs of this job, or with `keep` of any later one.

        An input is an array, which must not change until the job ends, a `Resident` or an output.
        """

    @abstractmethod
    def finish(self, wanted: list[Tensors]) -> list[dict[str, np.ndarray]]:
        """End the job, and give these outputs as arrays that the caller owns."""


class Backend(ABC):
    """Any thread may use it. `widened` names graphs that run in fp32 and not as they are stored."""

    name: str
    device: str

    def __init__(self) -> None:
        self.widened: set[str] = set()

    @property
    def onnx_device(self) -> str:
        """Where the graphs of `load` run."""
        return self.device

    @abstractmethod
    def load(self, graph: GraphFile) -> Graph:
        """Make one ONNX file ready to run."""

    @abstractmethod
    def job(self) -> Job: ...

    def check_device(self) -> None:  # noqa: B027
        """Fail now if the device would only fail when a graph is loaded."""

    def load_bundle(self, bundle: Bundle, names: Iterable[str]) -> dict[str, Graph]:
        return {name: self.load(bundle.graphs[name]) for name in names}

    def __str__(self) -> str:
        return f"{self.name} on {self.device}"
