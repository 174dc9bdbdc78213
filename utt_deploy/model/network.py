"""The whole network. V counts views (images), N the targets in each and T a target's tokens."""

import torch
from torch import Tensor, nn

from utt_deploy.model.config import ModelConfig
from utt_deploy.model.decoder import CentreProposal, TargetDecoder
from utt_deploy.model.mobilenet import MobileNet
from utt_deploy.model.pooling import pool_boxes
from utt_deploy.model.transformer import TargetTransformer

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)


class UnifiedTracker(nn.Module):
    mean: Tensor
    std: Tensor

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.config = config
        self.backbone = MobileNet(config.width)
        projection = nn.Linear(config.width, config.width)
        nn.init.eye_(projection.weight)
        self.target_proj = nn.Sequential(projection, nn.LayerNorm(config.width))
        self.decoder = TargetDecoder(config)
        self.proposal = CentreProposal(config)
        self.transformer = TargetTransformer(config)
        self.presence = nn.Sequential(
            nn.Linear(config.width, config.width), nn.ReLU(), nn.Linear(config.width, 1)
        )
        for name, values in (("mean", IMAGENET_MEAN), ("std", IMAGENET_STD)):
            self.register_buffer(name, 255 * torch.tensor(values).view(3, 1, 1), persistent=False)

    def features(self, images: Tensor) -> Tensor:
        """The (V, h, w, C) maps of (V, H, W, 3) uint8 RGB images."""
        pixels = (images.float().permute(0, 3, 1, 2) - self.mean) / self.std
        return self.backbone(pixels).permute(0, 2, 3, 1)

    def embed(self, features: Tensor, xyxy: Tensor) -> Tensor:
        """The (V, N, T, C) targets inside (V, N, 4) boxes."""
        config = self.config
        cells = pool_boxes(
            features,
            xyxy,
            stride=config.stride,
            grid=config.template_grid,
            samples=config.pool_samples,
        )
        return self.target_proj(cells)
