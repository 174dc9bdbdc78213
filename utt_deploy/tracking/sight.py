"""One frame, as a model sees it."""

from collections.abc import Iterable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from utt_deploy.errors import BackendError
from utt_deploy.tracking.model import Model
from utt_deploy.tracking.views import Views, WholeFrame, following_views, search_views


class Sighting(NamedTuple):
    """Where N targets are: (N, 4) boxes, (N,) presence in 0..1, and their looks if asked for.

    A model that has no presence score gives 1.
    """

    xyxy: np.ndarray
    presence: np.ndarray
    looks: np.ndarray

    def only(self, index: int) -> "Sighting":
        return Sighting(*(column[[index]] for column in self))


class Candidates(NamedTuple):
    """What each local tracker of a global search found; the last may be the active one."""

    xyxy: np.ndarray
    confidence: np.ndarray
    contexts: np.ndarray
    identities: np.ndarray


class Sight:
    """Runs a model's graphs on a BGR frame. Whatever covers the whole frame is computed once."""

    def __init__(self, model: Model, frame: np.ndarray) -> None:
        self.model, self.rules = model, model.bundle.views
        # OpenCV would copy a strided frame once for every view.
        self.frame = np.ascontiguousarray(frame)
        self.size = np.array(frame.shape[1::-1], float)

    def embed(
        self, xyxy: np.ndarray, *, for_search: bool, views: Iterable[Views] | None = None
    ) -> np.ndarray:
        """How the objects in these boxes look, seen as `locate` will see them."""
        looks = np.empty((len(xyxy), *self.model.look_shape), np.float32)
        for batch in views or self._views(xyxy, for_search):
            is_whole = isinstance(batch, WholeFrame)
            maps = self._pyramid if is_whole else self._maps(batch)
            encoder = "detection_encoder" if is_whole else "target_encoder"
            result = self.model.run(encoder, maps | {"boxes": batch.to_view(xyxy)})
            looks[batch.members] = result["targets"]
        return looks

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
        run = self.model.run
        found = Sighting(np.empty_like(expected), np.empty(len(expected)), templates.copy())
        for batch in views or self._views(expected, search):
            maps = self._frame_maps if isinstance(batch, WholeFrame) else self._maps(batch)
            inputs = maps | {"targets": templates[batch.members], "boxes": batch.to_view(expected)}
            if search:
                if "padding" in self.model.bundle.graphs["decoder"].inputs:
                    inputs["padding"] = batch.padding(self.size)
                first = run("decoder", inputs, keep=("decoded", "proposals"))
                inputs |= {"targets": first["decoded"], "boxes": first["proposals"]}
            result = run("target_transformer", inputs)
            found.xyxy[batch.members] = batch.to_frame(result["moved"])
            found.presence[batch.members] = result.get("presence", 1)
            if with_looks:
                looks = run("target_encoder", maps | {"boxes": result["moved"]})
                found.looks[batch.members] = looks["targets"]
        self._check_finite(found.xyxy)
        return found

    def search(
        self,
        tile: Views,
        template: np.ndarray,
        carried: np.ndarray | None = None,
        context: np.ndarray | None = None,
    ) -> Candidates:
        """Look for a (1, T, C) template all over one view, with an active box and its context."""
        blank = np.zeros(
            self.model.bundle.graphs["global_search"].inputs["context"].min, np.float32
        )
        inputs = self._maps(tile) | {
            "targets": template[None],
            "boxes": np.zeros((1, 1, 4), np.float32) if carried is None else tile.to_view(carried),
            "context": blank if context is None else blank + context,
        }
        xyxy, *others = self.model.run("global_search", inputs).values()
        self._check_finite(xyxy)
        return Candidates(tile.to_frame(xyxy)[0], *(values[0] for values in others))

    def identify(self, looks: np.ndarray) -> np.ndarray:
        """A unit vector for each look. Those of one object are alike."""
        return self.model.run("identifier", {"targets": looks[None]})["identities"][0]

    def detect(self) -> tuple[np.ndarray, np.ndarray]:
        """The model's own detector: (Q, classes) logits, and (Q, 4) centres and sizes in 0..1."""
        result = self.model.run("detector", self._pyramid)
        self._check_finite(result["logits"])
        return result["logits"][0], result["detected"][0]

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

    def _maps(self, views: Views) -> dict[str, Any]:
        outputs = self.model.bundle.graphs["backbone"].outputs
        return self.model.run("backbone", {"images": views.render(self.frame)}, keep=outputs)

    @cached_property
    def _frame_maps(self) -> dict[str, Any]:
        return self._maps(WholeFrame(self.size, self.rules, np.zeros((1, 0), int)))

    @cached_property
    def _pyramid(self) -> dict[str, Any]:
        outputs = self.model.bundle.graphs["deep_backbone"].outputs
        return self._frame_maps | self.model.run("deep_backbone", self._frame_maps, keep=outputs)

    def _check_finite(self, values: np.ndarray) -> None:
        if not np.isfinite(values).all():
            bundle = self.model.bundle
            raise BackendError(f"{bundle.name} overflowed in {bundle.precision} on this frame")
