"""The paper's network: a target is one vector, and a detection head shares the backbone."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from utt_deploy.model.config import PaperConfig
from utt_deploy.model.detector import DetectionHead
from utt_deploy.model.layers import conv_norm
from utt_deploy.model.network import UnifiedTracker
from utt_deploy.model.positions import cell_centres, position_codes
from utt_deploy.model.pyramid import PyramidProjection
from utt_deploy.model.resnet import ResNet50
from utt_deploy.model.swin import SwinTiny
from utt_deploy.model.transformer import Correlation

BACKBONES: dict[str, type[ResNet50 | SwinTiny]] = {"resnet50": ResNet50, "swin": SwinTiny}
PADDING_LOGIT = -1e9


def correlate(target: Tensor, cells: Tensor) -> tuple[Tensor, Tensor]:
    """The paper's (t . f) f for (..., 1, C) targets and (..., cells, C), as products and a scale.

    The paper does not normalise it, so it could overflow fp16. These products are no larger than
    the cells, and the linear layer that reads them applies the (..., 1, 1) scale afterwards.
    """
    dots = cells @ target.transpose(-1, -2)
    scale = dots.detach().abs().amax(-2, keepdim=True).clamp(min=1)
    return dots / scale * cells, scale


class FlatCorrelation(Correlation):
    def __init__(self, config: PaperConfig) -> None:
        super().__init__(config.pool_grid**2 * config.width, config.ffn_width)

    def forward(self, summary: Tensor, tokens: Tensor, cells: Tensor, linear: nn.Linear) -> Tensor:
        products, scale = correlate(summary.unsqueeze(-2), cells)
        return F.linear(products.flatten(2), linear.weight) * scale.squeeze(-1) + linear.bias


class CornerProposal(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.conv1 = conv_norm(width, width, 3, bias=True)
        self.conv2, self.conv3, self.conv4 = (
            conv_norm(width >> halvings, width >> halvings + 1, 3, bias=True)
            for halvings in range(3)
        )
        self.conv5 = nn.Conv2d(width >> 3, 2, 1)

    def forward(self, features: Tensor, targets: Tensor) -> Tensor:
        """(V * N, 2, h, w) logits of each target's top left and bottom right corner."""
        products, scale = correlate(targets, features.flatten(1, 2).unsqueeze(1))
        maps = products.flatten(0, 1).unflatten(1, features.shape[1:3]).permute(0, 3, 1, 2)
        kernel, bias = self.conv1[0].parameters()
        maps = F.conv2d(maps, kernel, padding=1) * scale.reshape(-1, 1, 1, 1)
        maps = self.conv1[1](maps + bias.view(-1, 1, 1)).relu()
        return self.conv5(self.conv4(self.conv3(self.conv2(maps))))

    def propose(self, features: Tensor, targets: Tensor, height: int, width: int) -> Tensor:
        """The (V, N, 4) expected corners, in an image of that size."""
        chances = self(features, targets).float().flatten(2).softmax(-1)
        x, y = (chances[..., None] * (cell_centres(features) - 0.5)).sum(-2).unbind(-1)
        corners = torch.stack([x / features.shape[2] * width, y / features.shape[1] * height], -1)
        return corners.reshape(*targets.shape[:2], 4)


class PaperTracker(UnifiedTracker):
    config: PaperConfig

    def __init__(self, config: PaperConfig) -> None:
        super().__init__(config, FlatCorrelation)
        self.backbone = BACKBONES[config.backbone]()
        self.projection = PyramidProjection(self.backbone.widths, config.width)
        self.proposal = CornerProposal(config.width)
        self.detector = DetectionHead(config, self.backbone.widths)

    def features(self, images: Tensor) -> tuple[Tensor, ...]:
        """The maps that tracking reads, then those of the backbone's `shallow` part."""
        maps = self.backbone.shallow(self.normalise(images))
        return self.projection.level(1, maps[1]), *maps

    def embed_detections(self, pyramid: list[Tensor], xyxy: Tensor) -> Tensor:
        return self.target_proj(self.projection.pool(pyramid, xyxy, self.config.pool_samples))

    def decode(self, features: Tensor, targets: Tensor, padding: Tensor) -> Tensor:
        """Adapt targets to the maps of images whose (V, H, W) `padding` is 1 outside the frame."""
        padding = padding.float()
        for axis in (1, 2):
            cells, pixels = features.shape[axis], padding.shape[axis]
            first_pixels = torch.arange(cells, device=features.device) * pixels // cells
            padding = padding.index_select(axis, first_pixels)
        codes = position_codes(1 - padding, self.config.width)
        return self.decoder(features, targets, codes, PADDING_LOGIT * padding.flatten(1)[:, None])
