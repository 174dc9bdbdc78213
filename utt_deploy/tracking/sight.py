"""One frame, as a model sees it."""

from collections.abc import Iterable
from typing import NamedTuple

import cv2
import numpy as np

from utt_deploy.backends.base import Job, Resident, Tensors
from utt_deploy.bundle import CLOSE_UP_SIDE, CROPPER, REFINER
from utt_deploy.errors import BackendError
from utt_deploy.tracking.box import Box
from utt_deploy.tracking.fits import Fit, read_fit
from utt_deploy.tracking.model import Model
from utt_deploy.tracking.patches import cut_patch
from utt_deploy.tracking.views import Views, WholeFrame, following_views, search_views


class Sighting(NamedTuple):
    """Where N targets are: (N, 4) boxes, (N,) presence in 0..1, and their looks if asked for.

    A model that has no presence score gives 1. `projections` of the looks are unit vectors, alike
    for one object; they come with the looks once the model's global search is loaded.
    """

    xyxy: np.ndarray
    presence: np.ndarray
    looks: np.ndarray
    projections: np.ndarray

    def only(self, index: int | np.integer) -> "Sighting":
        return Sighting(*(column[index, None].copy() for column in self))


class Candidates(NamedTuple):
    """What each local tracker of a global search found; the last may be the active one."""

    xyxy: np.ndarray
    confidence: np.ndarray
    contexts: np.ndarray
    projections: np.ndarray


class Sight:
    """Runs a model's graphs on a BGR frame. Whatever covers the whole frame is computed once.

    Each method is one job for the backend, however many views it takes.
    """

    def __init__(self, model: Model, frame: np.ndarray) -> None:
        self.model, self.rules = model, model.bundle.views
        is_resident = model.is_resident and max(frame.shape) <= self.rules.max_cropped_side
        # OpenCV reads rows with gaps between them in place, but copies other layouts for each view.
        has_whole_rows = frame.strides[1:] == (3, 1) and frame.strides[0] >= 3 * frame.shape[1]
        self.frame = frame if has_whole_rows and not is_resident else np.ascontiguousarray(frame)
        self.size = np.array(frame.shape[1::-1], float)
        self._resident = Resident(self.frame) if is_resident else None
        self._frame_maps: Tensors = {}

    def embed(
        self, xyxy: np.ndarray, *, for_search: bool, views: Iterable[Views] | None = None
    ) -> np.ndarray:
        """How the objects in these boxes look, seen as `locate` will see them."""
        return self._encode(xyxy, views or self._views(xyxy, for_search), projected=False).looks

    def describe(self, xyxy: np.ndarray, *, for_search: bool = False) -> Sighting:
        """These very boxes, with their looks and projections."""
        return self._encode(xyxy, self._views(xyxy, for_search), projected=True)

    def locate(
        self,
        expected: np.ndarray,
        templates: np.ndarray,
        *,
        search: bool,
        with_looks: bool = False,
        views: Iterable[Views] | None = None,
    ) -> Sighting:
        """Find each template near its `expected` box.

        With `search` the decoder looks over a whole crop. Without, the target transformer starts
        from the expected box, which is cheaper but only reaches about half the object's size.
        """
        job, call = self.model.backend.job(), self.model.call
        batches, wanted = list(views or self._views(expected, search)), []
        for batch in batches:
            maps = self._whole(job) if isinstance(batch, WholeFrame) else self._maps(job, batch)
            inputs = maps | {
                "targets": self._by_target(templates[batch.members]),
                "boxes": self._by_target(batch.to_view(expected)),
            }
            if search:
                if "padding" in self.model.bundle.graphs["decoder"].inputs:
                    inputs["padding"] = self._by_view(batch.padding(self.size))
                first = call(job, "decoder", inputs)
                inputs |= {"targets": first["decoded"], "boxes": first["proposals"]}
            result = call(job, "target_transformer", inputs)
            if with_looks:
                result = result | call(job, "target_encoder", maps | {"boxes": result["moved"]})
                if self.model.is_loaded("identifier"):
                    result |= call(job, "identifier", result)
            wanted.append(result)
        return self._sighting(expected, batches, job.finish(wanted))

    def search(
        self,
        tile: Views,
        template: np.ndarray,
        carried: np.ndarray | None = None,
        context: np.ndarray | None = None,
    ) -> Candidates:
        """Look for a (1, T, C) template all over one view, with an active box and its context."""
        self.model.load(["global_search"])
        job, shapes = self.model.backend.job(), self.model.bundle.graphs["global_search"].inputs
        blank = np.zeros(shapes["context"].min, np.float32)
        inputs = self._maps(job, tile) | {
            "targets": template[None],
            "boxes": np.zeros((1, 1, 4), np.float32) if carried is None else tile.to_view(carried),
            "context": blank if context is None else blank + context,
        }
        xyxy, *others = self._last_call(job, "global_search", inputs).values()
        self._check_finite(xyxy)
        return Candidates(tile.to_frame(xyxy)[0], *(values[0] for values in others))

    def refine(self, given: list[Box], looks: list[np.ndarray] | None) -> list[Fit]:
        """Fit each box to the object with that look, which an earlier `Fit` gave, or to any."""
        job, limit, wanted = self.model.backend.job(), self.rules.max_views, []
        if looks is None:
            shape = self.model.bundle.graphs[REFINER].inputs["looks"].min[1:]
            looks = [np.zeros(shape, np.float32)] * len(given)
        for start in range(0, len(given), limit):
            patches = np.array([self._close_up(box) for box in given[start : start + limit]])
            known = np.array(looks[start : start + limit])
            inputs = {"patches": self._by_view(patches), "looks": self._by_view(known)}
            wanted.append(self.model.call(job, REFINER, inputs))
        found: list[tuple] = []
        for result in job.finish(wanted):
            *numbers, patch_looks = result.values()
            self._check_finite(result["edges"])
            found += zip(*(values.tolist() for values in numbers), patch_looks, strict=True)
        # What follows the given boxes is padding.
        return [read_fit(box, *values) for box, values in zip(given, found, strict=False)]

    def detect(self) -> tuple[np.ndarray, np.ndarray]:
        """The model's own detector: (Q, classes) logits, and (Q, 4) centres and sizes in 0..1."""
        job = self.model.backend.job()
        result = self._last_call(job, "detector", self._pyramid(job))
        self._check_finite(result["logits"])
        return result["logits"][0], result["detected"][0]

    def _encode(self, xyxy: np.ndarray, views: Iterable[Views], *, projected: bool) -> Sighting:
        job, call, batches, wanted = self.model.backend.job(), self.model.call, list(views), []
        for batch in batches:
            is_whole = isinstance(batch, WholeFrame)
            maps = self._pyramid(job) if is_whole else self._maps(job, batch)
            encoder = "detection_encoder" if is_whole else "target_encoder"
            result = call(job, encoder, maps | {"boxes": self._by_target(batch.to_view(xyxy))})
            wanted.append(result | call(job, "identifier", result) if projected else result)
        return self._sighting(xyxy, batches, job.finish(wanted))

    def _sighting(self, given: np.ndarray, batches: list[Views], results: list[dict]) -> Sighting:
        """The results of each batch of views, in the order of the `given` boxes."""
        count = len(given)
        width = results[0]["identities"].shape[-1] if results and "identities" in results[0] else 0
        looks = np.zeros((count, *self.model.look_shape), np.float32)
        found = Sighting(given.copy(), np.ones(count), looks, np.empty((count, width)))
        columns = dict(zip(("presence", "targets", "identities"), found[1:], strict=True))
        for batch, result in zip(batches, results, strict=True):
            if "moved" in result:
                found.xyxy[batch.members] = batch.to_frame(_unpadded(result["moved"], batch))
            for name in columns.keys() & result.keys():
                columns[name][batch.members] = _unpadded(result[name], batch)
        self._check_finite(found.xyxy)
        return found

    def _close_up(self, box: Box) -> np.ndarray:
        pixels = cut_patch(self.frame, box, CLOSE_UP_SIDE, self.rules.padding_value)
        return cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB)

    def _last_call(self, job: Job, name: str, inputs: Tensors) -> dict[str, np.ndarray]:
        return job.finish([self.model.call(job, name, inputs)])[0]

    def _views(self, xyxy: np.ndarray, search: bool) -> Iterable[Views]:
        if not len(xyxy):
            return ()
        if search:
            return search_views(xyxy, self.rules)
        if self.rules.frame_sides:
            indices, limit = np.arange(len(xyxy))[None], self.rules.max_targets
            starts = range(0, len(xyxy), limit)
            return (WholeFrame(self.size, self.rules, indices[:, i : i + limit]) for i in starts)
        return following_views(xyxy, self.rules)

    def _maps(self, job: Job, views: Views, *, keep: bool = False) -> Tensors:
        if self._resident and (grid := views.grid()):
            rows, columns = (self._by_view(places.astype(np.float32)) for places in grid)
            inputs = {"frame": self._resident, "rows": rows, "columns": columns}
            images = self.model.call(job, CROPPER, inputs)
        else:
            images = {"images": self._by_view(views.render(self.frame))}
        return self.model.call(job, "backbone", images, keep=keep)

    def _whole(self, job: Job) -> Tensors:
        if not self._frame_maps:
            view = WholeFrame(self.size, self.rules, np.zeros((1, 0), int))
            self._frame_maps = self._maps(job, view, keep=True)
        return self._frame_maps

    def _pyramid(self, job: Job) -> Tensors:
        if "stride32" not in self._whole(job):
            deep = self.model.call(job, "deep_backbone", self._frame_maps, keep=True)
            self._frame_maps = self._frame_maps | deep
        return self._frame_maps

    def _by_view(self, values: np.ndarray) -> np.ndarray:
        return _padded(values, self.rules.max_views) if self.model.is_resident else values

    def _by_target(self, values: np.ndarray) -> np.ndarray:
        limits = self.rules.max_views, self.rules.max_targets
        return _padded(values, *limits) if self.model.is_resident else values

    def _check_finite(self, values: np.ndarray) -> None:
        if not np.isfinite(values).all():
            bundle = self.model.bundle
            raise BackendError(f"{bundle.name} overflowed in {bundle.precision} on this frame")


def _padded(values: np.ndarray, *limits: int) -> np.ndarray:
    """With zeros, so that each of the first axes has a power of two as its length, or its limit."""
    counts = values.shape[: len(limits)]
    lengths = [min(1 << (n - 1).bit_length(), top) for n, top in zip(counts, limits, strict=True)]
    padded = np.zeros((*lengths, *values.shape[len(limits) :]), values.dtype)
    padded[tuple(map(slice, counts))] = values
    return padded


def _unpadded(values: np.ndarray, batch: Views) -> np.ndarray:
    views, count = batch.members.shape
    return values[:views, :count]
