"""Overlaps, losses and noise for x1, y1, x2, y2 boxes, which are paired by broadcasting."""

import torch
from torch import Tensor

from utt_deploy.model.transformer import apply_deltas


def overlaps(first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
    """IoU and generalised IoU. A box that ends before it starts has no area."""
    low, high = torch.minimum(first, second), torch.maximum(first, second)
    shared = _area(low[..., 2:] - high[..., :2])
    hull = _area(high[..., 2:] - low[..., :2])
    union = sum(_area(box[..., 2:] - box[..., :2]) for box in (first, second)) - shared
    return shared / union, shared / union - (hull - union) / hull


def box_loss(boxes: Tensor, truth: Tensor) -> Tensor:
    """GIoU, and L1 in units of the true box's size."""
    size = _area(truth[..., 2:] - truth[..., :2]).sqrt()
    return 1 - overlaps(boxes, truth)[1] + 2 * (boxes - truth).abs().mean(-1) / size


def noisy(xyxy: Tensor, *, shift: float, growth: float) -> Tensor:
    """Gaussian noise of a random strength, since most frames move a box very little."""
    strength = 0.15 + torch.rand_like(xyxy[..., :1])
    spread = xyxy.new_tensor([shift, shift, growth, growth])
    return apply_deltas(xyxy, torch.randn_like(xyxy) * spread * strength)


def weighted_mean(values: Tensor, weights: Tensor) -> Tensor:
    return (values * weights).sum() / weights.sum().clamp(min=1)


def _area(sizes: Tensor) -> Tensor:
    width, height = sizes.clamp(min=0).unbind(-1)
    return width * height
