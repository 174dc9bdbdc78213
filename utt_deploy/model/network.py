"""What both networks share. V counts views (images), N the targets in each and T their tokens."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from utt_deploy.model.config import ModelConfig
from utt_deploy.model.decoder import TargetDecoder
from utt_deploy.model.pooling import pool_boxes
from utt_deploy.model.transformer import Correlation, TargetTransformer

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)


class UnifiedTracker(nn.Module):
    mean: Tensor
    std: Tensor

    def __init__(self, config: ModelConfig, correlation: Callable[..., Correlation]) -> None:
        super().__init__()
        self.config = config
        projection = nn.Linear(config.width, config.width)
        nn.init.eye_(projection.weight)
        self.target_proj = nn.Sequential(projection, nn.LayerNorm(config.width))
        self.decoder = TargetDecoder(config)
        self.transformer = TargetTransformer(config, correlation)
        for name, values in (("mean", IMAGENET_MEAN), ("std", IMAGENET_STD)):
            pixels = 255 * torch.tensor(values, device="cpu").view(3, 1, 1)
            self.register_buffer(name, pixels, persistent=False)

    def normalise(self, images: Tensor) -> Tensor:
        """(V, H, W, 3) uint8 RGB images as the (V, 3, H, W) input of a backbone."""
        return (images.float().permute(0, 3, 1, 2) - self.mean) / self.std

    def embed(self, features: Tensor, xyxy: Tensor) -> Tensor:
        """The (V, N, T, C) targets inside (V, N, 4) boxes of (V, h, w, C) maps."""
        config = self.config
        cells = pool_boxes(
            features,
            xyxy,
            stride=config.stride,
            grid=config.template_grid,
            samples=config.pool_samples,
        )
        return self.target_proj(cells)
