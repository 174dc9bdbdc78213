"""What tracking needs from an inference library."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable
from typing import Any, Protocol

from utt_deploy.bundle import Bundle, GraphFile


class Graph(Protocol):
    def run(self, inputs: dict[str, Any], keep: Collection[str] = ()) -> dict[str, Any]:
        """Named tensors in, named tensors out.

        Outputs are NumPy arrays that the caller owns, except those named in `keep`. These stay on
        the device: they can only be passed to graphs of the same backend.
        """


class Backend(ABC):
    name: str
    device: str

    @abstractmethod
    def load(self, graph: GraphFile) -> Graph:
        """Make one ONNX file ready to run."""

    def load_bundle(self, bundle: Bundle, names: Iterable[str]) -> dict[str, Graph]:
        return {name: self.load(bundle.graphs[name]) for name in names}

    def __str__(self) -> str:
        return f"{self.name} on {self.device}"
