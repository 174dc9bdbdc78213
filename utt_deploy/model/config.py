"""The sizes that tell one Unified Transformer Tracker from another."""

from dataclasses import dataclass, field, replace
from typing import Any

from utt_deploy.bundle import ViewRules


@dataclass(frozen=True)
class SearchConfig:
    """The sizes of a global search."""

    queries: int = 10
    layers: int = 2
    width: int = 64
    heads: int = 2
    ffn_width: int = 128
    identity_width: int = 128
    # Whether the local trackers start on the peaks of the correlation map, or on learnt points.
    seeded: bool = True


SEARCH_SIZES = {
    "nano": SearchConfig(),
    "plain": SearchConfig(seeded=False),
    "paper": SearchConfig(layers=6, width=256, heads=8, ffn_width=1024, seeded=False),
}


@dataclass(frozen=True)
class ModelConfig:
    """Everything needed to rebuild a network. The defaults are `utt-nano`."""

    name: str = "utt-nano"
    backbone: str = "mobilenet"
    stride: int = 8
    width: int = 64
    heads: int = 2
    ffn_width: int = 128
    # A target is template_grid x template_grid tokens.
    template_grid: int = 5
    decoder_layers: int = 1
    iterations: int = 2
    # Each iteration pools pool_grid x pool_grid cells from the box grown by pool_context.
    pool_grid: int = 10
    pool_context: float = 2.0
    pool_samples: int = 1
    box_head_layers: int = 1
    # A crop is crop_size pixels square and covers crop_context times the target's size.
    crop_size: int = 128
    crop_context: float = 3.7
    search: SearchConfig | None = None
    # A training run is known by its config's repr, and its refiner is a run of its own.
    refiner: bool = field(default=False, repr=False)

    @property
    def tokens(self) -> int:
        return self.template_grid**2

    @property
    def views(self) -> ViewRules:
        crops = self.crop_size, self.crop_context, self.pool_context
        # This backbone halves its input four times and doubles it once.
        return ViewRules(*crops, side_multiple=16, max_side=768, max_views=8, max_targets=128)


@dataclass(frozen=True)
class PaperConfig(ModelConfig):
    """The paper's model, which has a detector of its own. `backbone` may also be "swin"."""

    name: str = "utt-resnet50"
    backbone: str = "resnet50"
    stride: int = 16
    width: int = 512
    heads: int = 8
    ffn_width: int = 1024
    template_grid: int = 1
    decoder_layers: int = 6
    iterations: int = 6
    pool_grid: int = 7
    pool_context: float = 1.0
    pool_samples: int = 2
    box_head_layers: int = 3
    crop_size: int = 352
    crop_context: float = 6.0
    encoder_layers: int = 6
    detector_layers: int = 6
    queries: int = 500
    classes: int = 20
    # A whole frame is resized to this short side, unless its long side would pass the other.
    frame_short_side: int = 800
    frame_long_side: int = 1440
    class_names: list[str] | None = None

    @property
    def labels(self) -> list[str]:
        """The authors store no names. They number classes from 1, and the second is people."""
        numbered = [str(index + 1) if index != 1 else "person" for index in range(self.classes)]
        return self.class_names or numbered

    @property
    def views(self) -> ViewRules:
        return replace(
            super().views,
            side_multiple=1,
            # Rounding the short side can take the long one a little past its aim.
            max_side=max(self.frame_long_side + ViewRules.min_side, self.crop_size),
            max_views=2,
            # All of a frame's candidates attend to each other, so they have to fit one call.
            max_targets=max(self.queries, PaperConfig.queries),
            padding_value=0,
            frame_sides=[self.frame_short_side, self.frame_long_side],
        )


PRESETS = {
    config.name: config
    for config in (ModelConfig(), PaperConfig(), PaperConfig("utt-swin", "swin"))
}


def config_from(fields: dict[str, Any]) -> ModelConfig:
    if fields.get("search"):
        fields = fields | {"search": SearchConfig(**fields["search"])}
    is_nano = fields["backbone"] == ModelConfig.backbone
    return ModelConfig(**fields) if is_nano else PaperConfig(**fields)
