"""Jobs that are first written down, so that a backend can know one again and replay it whole."""

from collections import Counter
from collections.abc import Callable, Hashable
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from utt_deploy.backends.base import Graph, Job, Tensors

# A capture costs several runs, so it waits until a program has come this often.
CAPTURE_AFTER, MAX_CAPTURES = 3, 64
# A capture makes room for another only once it has been idle for this many jobs.
IDLE_JOBS = 2000

Capture = TypeVar("Capture")


class Call(NamedTuple):
    """A graph, and the numbers of the tensors that it reads and writes, by their names."""

    graph: Any
    inputs: tuple[tuple[str, int], ...]
    outputs: tuple[tuple[str, int], ...]


class Program(NamedTuple):
    """All of a job but its values. `feeds` has the number, type and shape of what it is given."""

    feeds: tuple[tuple[int, type, tuple[int, ...]], ...]
    calls: tuple[Call, ...]
    wanted: tuple[int, ...]
    kept: tuple[int, ...]


# Takes the fed values by number; gives the wanted arrays and the kept device values, in order.
Execute = Callable[[Program, dict[int, Any]], tuple[list[np.ndarray], list[Any]]]


class Output:
    def __init__(self) -> None:
        self.value: Any = None


class RecordedJob(Job):
    def __init__(self, execute: Execute) -> None:
        self._execute = execute
        self._calls: list[Call] = []
        self._feeds: dict[int, Any] = {}
        self._kept: dict[int, Output] = {}
        # By identity. Holding each tensor keeps its identity from being used again.
        self._tensors: dict[int, tuple[int, Any]] = {}

    def call(self, graph: Graph, inputs: Tensors, *, keep: bool = False) -> Tensors:
        for tensor in inputs.values():
            if id(tensor) not in self._tensors:
                value = tensor.value if isinstance(tensor, Output) else tensor
                self._feeds[self._number(tensor)] = value
        outputs = {name: Output() for name in graph.outputs}
        reads, writes = (
            tuple((name, self._number(tensor)) for name, tensor in named.items())
            for named in (inputs, outputs)
        )
        self._calls.append(Call(graph, reads, writes))
        if keep:
            self._kept |= {number: outputs[name] for name, number in writes}
        return outputs

    def finish(self, wanted: list[Tensors]) -> list[dict[str, np.ndarray]]:
        if not self._calls:
            return []
        feeds = tuple((number, type(one), tuple(one.shape)) for number, one in self._feeds.items())
        numbers = tuple(self._number(one) for named in wanted for one in named.values())
        program = Program(feeds, tuple(self._calls), numbers, tuple(self._kept))
        arrays, values = self._execute(program, self._feeds)
        for output, value in zip(self._kept.values(), values, strict=True):
            output.value = value
        in_order = iter(arrays)
        return [{name: next(in_order) for name in named} for named in wanted]

    def _number(self, tensor: Any) -> int:
        return self._tensors.setdefault(id(tensor), (len(self._tensors), tensor))[0]


class Captures(Generic[Capture]):
    """CUDA graphs of the programs that keep coming. A full set is not traded for passing ones."""

    def __init__(self) -> None:
        self._captures: dict[Hashable, tuple[Capture, int]] = {}
        self._counts: Counter[Hashable] = Counter()
        self._jobs = 0

    def get(self, key: Hashable) -> Capture | None:
        self._jobs += 1
        if key not in self._captures:
            return None
        capture, _ = self._captures.pop(key)
        self._captures[key] = capture, self._jobs
        return capture

    def is_due(self, key: Hashable) -> bool:
        """Whether a program that has no capture should get one now."""
        if len(self._counts) > IDLE_JOBS:
            self._counts.clear()
        self._counts[key] += 1
        if self._counts[key] < CAPTURE_AFTER:
            return False
        if len(self._captures) == MAX_CAPTURES:
            oldest, (_, used) = next(iter(self._captures.items()))
            if self._jobs - used > IDLE_JOBS:
                del self._captures[oldest]
        return len(self._captures) < MAX_CAPTURES

    def add(self, key: Hashable, capture: Capture) -> None:
        self._captures[key] = capture, self._jobs
