"""The shapes that each graph is traced with, and those that it has to take."""

import math
from dataclasses import replace

from utt_deploy.bundle import CLOSE_UP_SIDE, CROPPER, DETECTION_GRAPHS, REFINER, ShapeRange
from utt_deploy.model.graphs import NetworkPart
from utt_deploy.model.refiner import LOOK_CELLS

BYTE_INPUTS = ("images", "padding", "frame", "patches")
# A typical frame and crowd, for TensorRT to tune the graphs that only see whole frames.
USUAL_ASPECT, USUAL_DETECTIONS = 16 / 9, 16


class GraphShapes:
    def __init__(self, name: str, part: NetworkPart, max_views: int | None) -> None:
        self.name, self.part = name, part
        self.config = part.network.config
        self.rules = replace(self.config.views, max_views=max_views or self.config.views.max_views)
        self.is_one_frame = name in DETECTION_GRAPHS
        self.is_one_target = name == "global_search"

    def example(self) -> dict[str, list[int]]:
        """No size is 1 or equal to another, or the tracer would take it for a constant."""
        sides = (side - side % self.rules.side_multiple for side in (530, 910))
        return self._shapes(3, 7, *sides)

    def dynamic_axes(self) -> dict[str, dict[int, str]]:
        if self.name == CROPPER:
            return {
                "frame": {0: "rows", 1: "columns"},
                "rows": {0: "V", 1: "H"},
                "columns": {0: "V", 1: "W"},
            }
        if self.name == REFINER:
            return {key: {0: "V"} for key in self.part.inputs}
        axes = {}
        for key in self.part.inputs:
            level = key.removeprefix("stride") if key.startswith("stride") else ""
            sides = ("H", "W") if key in BYTE_INPUTS else (f"h{level}", f"w{level}")
            names: tuple[str, ...] = ("V", *sides)
            if key in ("targets", "boxes", "context"):
                names = ("V",) if self.is_one_target else ("V", "N")
            axes[key] = dict(list(enumerate(names))[self.is_one_frame or self.is_one_target :])
        return axes

    def ranges(self) -> dict[str, ShapeRange]:
        rules, crop = self.rules, self.config.crop_size
        smallest = self._shapes(1, 1, rules.min_side, rules.min_side)
        usual = self._shapes(1, 1, crop, crop)
        largest = self._shapes(rules.max_views, rules.max_targets, rules.max_side, rules.max_side)
        if self.name == CROPPER:
            smallest["frame"], largest["frame"] = [1, 1, 3], [*[rules.max_cropped_side] * 2, 3]
        elif self.is_one_frame and rules.frame_sides:
            short = rules.frame_sides[0]
            usual = self._shapes(1, USUAL_DETECTIONS, short, int(short * USUAL_ASPECT))
        elif self.is_one_target:
            usual = self._shapes(1, 1, *rules.tile_sides[::-1])
        elif self.name == "decoder":  # It keeps a whole map for each target, so it gets only crops.
            largest = self._shapes(rules.max_views, rules.max_views, crop, crop)
        return {key: ShapeRange(smallest[key], usual[key], largest[key]) for key in smallest}

    def _shapes(self, views: int, targets: int, height: int, width: int) -> dict[str, list[int]]:
        config = self.config
        views = 1 if self.is_one_frame or self.is_one_target else views
        targets = 1 if self.is_one_target else targets

        def maps(stride: int, channels: int) -> list[int]:
            return [views, math.ceil(height / stride), math.ceil(width / stride), channels]

        every = {
            "frame": [1080, 1920, 3],
            "rows": [views, height],
            "columns": [views, width],
            "images": maps(1, 3),
            "patches": [views, CLOSE_UP_SIDE, CLOSE_UP_SIDE, 3],
            "looks": [views, LOOK_CELLS**2, config.width],
            "padding": [views, height, width],
            "features": maps(config.stride, config.width),
            "targets": [views, targets, config.tokens, config.width],
            "boxes": [views, targets, 4],
            "context": [views, targets, config.search.width if config.search else 0],
        }
        if self.is_one_frame:
            levels = zip((8, 16, 32), self.part.network.backbone.widths, strict=True)
            every |= {f"stride{stride}": maps(stride, channels) for stride, channels in levels}
            every["trunk"] = every["stride16"]
        return {key: every[key] for key in self.part.inputs}
