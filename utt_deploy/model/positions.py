"""Sine codes for the place of each cell of a map."""

import math

import torch
from torch import Tensor

TEMPERATURE = 10_000


def position_codes(real: Tensor, width: int) -> Tensor:
    """(V, h, w, width) codes for (V, h, w) maps that are 1 on the picture and 0 on padding."""
    return torch.cat([_axis_codes(real, 1, width), _axis_codes(real, 2, width)], -1)


def unpadded_codes(maps: Tensor, width: int) -> Tensor:
    """The (h, w, width) codes of (V, h, w, C) maps with no padding, at the cost of h + w cells."""
    rows, columns = maps.shape[1:3]
    down = _axis_codes(torch.ones(rows, 1, device=maps.device), 0, width)
    across = _axis_codes(torch.ones(1, columns, device=maps.device), 1, width)
    return torch.cat([down.expand(-1, columns, -1), across.expand(rows, -1, -1)], -1)


def cell_centres(maps: Tensor) -> Tensor:
    """The x, y of each cell of (V, h, w, C) maps, row by row, in cells."""
    rows, columns = (torch.arange(n, device=maps.device) for n in maps.shape[1:3])
    return torch.stack(torch.meshgrid(columns, rows, indexing="xy"), -1).flatten(0, 1) + 0.5


def _axis_codes(real: Tensor, axis: int, width: int) -> Tensor:
    turns = real.cumsum(axis) / (real.sum(axis, keepdim=True) + 1e-6) * (2 * math.pi)
    periods = TEMPERATURE ** (torch.arange(0, width // 2, 2, device=real.device) / (width // 2))
    angles = turns[..., None] / periods
    return torch.stack([angles.sin(), angles.cos()], -1).flatten(-2)
