"""RoIAlign written with GridSample, since TensorRT has RoiAlign only as a plugin."""

import torch
from torch import Tensor
from torch.nn import functional as F


def pool_boxes(
    features: Tensor, xyxy: Tensor, *, stride: int, grid: int, samples: int, context: float = 1.0
) -> Tensor:
    """Pool (V, C, H, W) maps in (V, N, 4) pixel boxes to (V, N, grid * grid, C) cells.

    Equals torchvision's `roi_align(aligned=True, sampling_ratio=samples)` on the boxes grown
    about their centres by `context`.
    """
    views, channels, height, width = features.shape
    targets, side = xyxy.shape[1], grid * samples
    steps = ((torch.arange(side, device=xyxy.device) + 0.5) / side - 0.5) * context + 0.5
    lattice = torch.stack(torch.meshgrid(steps, steps, indexing="xy"), -1).reshape(-1, 2)
    start, end = (xyxy / stride).unsqueeze(2).split(2, -1)
    points = start + (end - start) * lattice
    size = torch.stack([xyxy.new_full((), width), xyxy.new_full((), height)])
    cells = F.grid_sample(
        features, points * (2 / size) - 1, padding_mode="border", align_corners=False
    )
    inside = ((points >= -0.5) & (points <= size + 0.5)).to(cells.dtype)
    cells = cells * (inside[..., 0] * inside[..., 1]).unsqueeze(1)
    if samples > 1:
        cells = F.avg_pool2d(cells.reshape(views, channels, targets * side, side), samples)
    return cells.reshape(views, channels, targets, grid * grid).permute(0, 2, 3, 1)
