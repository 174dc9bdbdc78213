"""The sizes that tell one Unified Transformer Tracker from another."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class ModelConfig:
    """Everything needed to rebuild a network. The defaults are `utt-nano`."""

    name: str = "utt-nano"
    backbone: Literal["mobilenet"] = "mobilenet"
    stride: int = 8
    width: int = 64
    heads: int = 2
    ffn_width: int = 128
    # A target is template_grid x template_grid tokens; the paper has one.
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

    @property
    def tokens(self) -> int:
        return self.template_grid**2
