"""Running a program of TensorRT engines: one upload, one launch, one download and one wait.

One block of device memory holds a program's tensors, in the order: frame, other inputs, wanted
outputs, the rest. Its start is mirrored in pinned memory. Programs take turns, so they share it.
"""

import functools
import logging
import math
import threading
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from utt_deploy.backends.base import Resident
from utt_deploy.backends.gpu import Gpu, Memory
from utt_deploy.backends.programs import Captures, Program
from utt_deploy.errors import BackendError

ALIGNMENT = 256
MAX_LAYOUTS = 256
# Blocks grow by more than is needed, since each growth drops every capture.
HEADROOM = 1.5

log = logging.getLogger(__name__)


class Slot(NamedTuple):
    shape: tuple[int, ...]
    dtype: np.dtype

    @property
    def size(self) -> int:
        """In bytes. TensorRT wants an aligned address of its own even for an empty tensor."""
        return _aligned(math.prod(self.shape) * self.dtype.itemsize or 1)


class Layout(NamedTuple):
    """Offsets count from the end of the frame, which lies before them."""

    slots: dict[int, Slot]
    offsets: dict[int, int]
    frame_size: int
    inputs_end: int
    wanted_end: int
    end: int
    scratch_size: int


class Kept:
    """An output in memory of its own, which is used again once nothing refers to it."""

    def __init__(self, memory: Memory, shape: tuple[int, ...], spares: list[Memory]) -> None:
        self.memory, self.shape = memory, shape
        weakref.finalize(self, spares.append, memory)


class Runner:
    def __init__(self, gpu: Gpu) -> None:
        self.gpu, self.lock = gpu, threading.RLock()
        self._layout = functools.lru_cache(MAX_LAYOUTS)(_lay_out)
        self._can_capture = gpu.can_capture
        self._captures = Captures[tuple[Callable[[], None], list]]()
        self._spares: list[Memory] = []
        self._pinned, self._block, self._scratch = np.zeros(0, np.uint8), Memory(0, 0), Memory(0, 0)
        self._origin = 0
        self._frame: Callable[[], Resident | None] = lambda: None

    def execute(self, program: Program, feeds: dict[int, Any]) -> tuple[list, list]:
        gpu = self.gpu
        with self.lock, gpu.current():
            layout = self._layout(program)
            self._make_room(layout)
            kept = {number: self._keep(layout.slots[number]) for number in program.kept}
            apart = {
                n: one.memory.address for n, one in (feeds | kept).items() if isinstance(one, Kept)
            }
            try:
                self._upload(layout, feeds)
                self._launch(program, layout, apart)
                start, end = self._origin + layout.inputs_end, self._origin + layout.wanted_end
                if end > start:
                    gpu.download(self._pinned[start:end], self._block.address + start)
            finally:  # Even after a failure, the next job must not write under a running one.
                gpu.synchronise()
            return [self._view(layout, n).copy() for n in program.wanted], list(kept.values())

    def _make_room(self, layout: Layout) -> None:
        origin = max(self._origin, layout.frame_size)
        needed = origin + layout.wanted_end, origin + layout.end, max(layout.scratch_size, 1)
        sizes = self._pinned.size, self._block.size, self._scratch.size
        pinned, block, scratch = (
            _aligned(int(HEADROOM * need)) * (need > size)
            for need, size in zip(needed, sizes, strict=True)
        )
        if origin > self._origin or pinned or block or scratch:
            self._captures, self._frame, self._origin = Captures(), lambda: None, origin
            self._pinned = self.gpu.allocate_pinned(pinned) if pinned else self._pinned
            self._block = self.gpu.allocate(block) if block else self._block
            self._scratch = self.gpu.allocate(scratch) if scratch else self._scratch

    def _keep(self, slot: Slot) -> Kept:
        # The lowest address that fits, so that the next frame gets the same and can replay.
        fitting = (memory for memory in self._spares[:] if memory.size == slot.size)
        if memory := min(fitting, key=lambda one: one.address, default=None):
            self._spares.remove(memory)
        return Kept(memory or self.gpu.allocate(slot.size), slot.shape, self._spares)

    def _upload(self, layout: Layout, feeds: dict[int, Any]) -> None:
        start, frame = self._origin, self._frame
        for number, value in feeds.items():
            if isinstance(value, np.ndarray):
                self._view(layout, number)[...] = value
            elif isinstance(value, Resident) and value is not frame():
                self._frame = lambda: None
                self._view(layout, number)[...] = value.array
                start, frame = self._origin - layout.frame_size, weakref.ref(value)
        if (end := self._origin + layout.inputs_end) > start:
            self.gpu.upload(self._block.address + start, self._pinned[start:end])
        self._frame = frame

    def _launch(self, program: Program, layout: Layout, apart: dict[int, int]) -> None:
        key = program, tuple(apart.values())
        if captured := self._captures.get(key):
            return captured[0]()
        origin = self._block.address + self._origin
        addresses = {number: origin + offset for number, offset in layout.offsets.items()} | apart
        is_due = self._can_capture and self._captures.is_due(key)
        # A CUDA graph fixes the state of its contexts, so it gets its own.
        engines = [call.graph for call in program.calls]
        contexts = [engine.new_context() if is_due else engine.context for engine in engines]
        for (engine, inputs, outputs), context in zip(program.calls, contexts, strict=True):
            engine.set_shapes(context, {name: layout.slots[n].shape for name, n in inputs})
            bound = {name: addresses[number] for name, number in inputs + outputs}
            engine.bind(context, bound, self._scratch)
            engine.enqueue(context)
        if is_due:  # The run above has done the work of new shapes, which cannot be captured.
            self._capture(key, list(zip(engines, contexts, strict=True)))

    def _capture(self, key: tuple, pairs: list) -> None:
        def enqueue() -> None:
            for engine, context in pairs:
                engine.enqueue(context)

        self.gpu.synchronise()
        try:
            self._captures.add(key, (self.gpu.capture(enqueue), pairs))
        except BackendError as error:
            self._can_capture = False
            log.warning("running without CUDA graphs, which is slower: %s", error)

    def _view(self, layout: Layout, number: int) -> np.ndarray:
        shape, dtype = layout.slots[number]
        return np.ndarray(shape, dtype, self._pinned, self._origin + layout.offsets[number])


def _lay_out(program: Program) -> Layout:
    shapes = {number: shape for number, _, shape in program.feeds}
    slots: dict[int, Slot] = {}
    scratch_size = 0
    for engine, inputs, outputs in program.calls:
        needed = engine.set_shapes(engine.context, {name: shapes[n] for name, n in inputs})
        scratch_size = max(scratch_size, needed)
        shapes |= {number: engine.output_shape(name) for name, number in outputs}
        slots |= {n: Slot(shapes[n], engine.dtypes[name]) for name, n in inputs + outputs}
    offsets = {n: -slots[n].size for n, kind, _ in program.feeds if kind is Resident}
    frame_size, fed = -sum(offsets.values()), {number for number, _, _ in program.feeds}
    arrays = [number for number, kind, _ in program.feeds if issubclass(kind, np.ndarray)]
    others = sorted(slots.keys() - fed - {*program.wanted, *program.kept})
    end, ends = 0, []
    for numbers in (arrays, program.wanted, others):
        for number in numbers:
            offsets[number], end = end, end + slots[number].size
        ends.append(end)
    return Layout(slots, offsets, frame_size, ends[0], ends[1], end, scratch_size)


def _aligned(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT
