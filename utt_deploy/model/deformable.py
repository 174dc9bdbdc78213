"""Deformable attention (Zhu et al., 2021), with no compiled operator."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

LEVELS, POINTS = 4, 4
# The exported sampler reads 4 corners of every point into memory, so it works in parts.
GATHER_PARTS = 8


class Levels(NamedTuple):
    """The maps whose cells, row by row, make up a source.

    `widths`, `heights` and `starts` (the first cell) hold each level's value once for each of a
    query's points, which are ordered by head, level and point.
    """

    shapes: list[tuple[int, int]]
    widths: Tensor
    heights: Tensor
    starts: Tensor

    @classmethod
    def of(cls, maps: list[Tensor], heads: int) -> "Levels":
        shapes = [(level.shape[1], level.shape[2]) for level in maps]
        heights, widths = (
            torch.cat([maps[0].new_full((1,), side, dtype=torch.float32) for side in sides])
            for sides in zip(*shapes, strict=True)
        )
        starts = (heights * widths).cumsum(0) - heights * widths
        by_point = torch.arange(heads * LEVELS * POINTS, device=widths.device) // POINTS % LEVELS
        return cls(shapes, *(one.index_select(0, by_point) for one in (widths, heights, starts)))


class DeformableAttention(nn.Module):
    def __init__(self, width: int, heads: int, gather_parts: int = 1) -> None:
        super().__init__()
        self.heads, self.gather_parts = heads, gather_parts
        self.sampling_offsets = nn.Linear(width, heads * LEVELS * POINTS * 2)
        self.attention_weights = nn.Linear(width, heads * LEVELS * POINTS)
        self.value_proj, self.output_proj = nn.Linear(width, width), nn.Linear(width, width)
        # Each head starts by looking along its own direction, a cell further with each point.
        angles = torch.arange(heads) * (2 * math.pi / heads)
        directions = torch.stack([angles.cos(), angles.sin()], -1)[:, None, None]
        rays = directions * torch.arange(1, POINTS + 1)[:, None]
        self.sampling_offsets.bias = nn.Parameter(rays.repeat(1, LEVELS, 1, 1).flatten())
        nn.init.zeros_(self.sampling_offsets.weight)
        nn.init.zeros_(self.attention_weights.weight)

    def forward(self, queries: Tensor, reference: Tensor, source: Tensor, levels: Levels) -> Tensor:
        """(V, Q, C) queries read a (V, cells, C) source near their references.

        A reference is x, y or x, y, width, height, as shares of the image.
        """
        if reference.shape[-1] == 4:
            spreads = (reference[..., 2:] / (2 * POINTS)).split(1, -1)
        else:
            # The authors divide x by the height and y by the width, and their weights rely on it.
            spreads = 1 / levels.heights, 1 / levels.widths
        weight, bias = self.sampling_offsets.weight, self.sampling_offsets.bias
        x, y = (
            reference[..., axis, None] + F.linear(queries, weight[axis::2], bias[axis::2]) * spread
            for axis, spread in enumerate(spreads)
        )
        weights = self.attention_weights(queries).unflatten(-1, (self.heads, -1)).softmax(-1)
        values = self.value_proj(source).unflatten(-1, (self.heads, -1))
        if torch.compiler.is_exporting():
            mixed = gather_samples(values, x, y, weights, levels, self.gather_parts)
        else:
            mixed = grid_samples(values, x, y, weights, levels)
        return self.output_proj(mixed)


def grid_samples(values: Tensor, x: Tensor, y: Tensor, weights: Tensor, levels: Levels) -> Tensor:
    """The weighted bilinear samples of each head, (V, Q, C). This form is the one to train.

    Args:
        values: (V, cells, heads, C / heads).
        x, y: (V, Q, heads * 16), as shares of the image.
        weights: (V, Q, heads, 16).
    """
    views, _, heads, _ = values.shape

    def by_head(points: Tensor) -> Tensor:
        return points.reshape(views, -1, heads, LEVELS, POINTS).transpose(1, 2).flatten(0, 1)

    grids, weights = torch.stack([by_head(x), by_head(y)], -1) * 2 - 1, by_head(weights)
    maps = values.permute(0, 2, 3, 1).flatten(0, 1).split([h * w for h, w in levels.shapes], -1)
    mixed = values.new_zeros(())
    for index, (level, shape) in enumerate(zip(maps, levels.shapes, strict=True)):
        samples = F.grid_sample(level.unflatten(-1, shape), grids[:, :, index], align_corners=False)
        mixed = mixed + (samples * weights[:, None, :, index]).sum(-1)
    return mixed.unflatten(0, (views, heads)).flatten(1, 2).transpose(1, 2)


def gather_samples(
    values: Tensor, x: Tensor, y: Tensor, weights: Tensor, levels: Levels, parts: int
) -> Tensor:
    """The same for one view, from Gather and MatMul.

    It reads whole rows of channels, which is faster than GridSample on a CPU, and TensorRT has had
    silent faults in GridSample.
    """
    heads, head_width = values.shape[2:]
    points = LEVELS * POINTS
    left, step_right, across = _corners(x, levels.widths)
    top, step_down, down = _corners(y, levels.heights)
    head = (torch.arange(heads * points, device=x.device) // points).int()
    first = (top * levels.widths + left).int() * heads + (levels.starts.int() * heads + head)
    right, below = (step_right * heads).int(), (step_down * levels.widths * heads).int()
    rows = [first, first + right, first + below, first + (below + right)]
    down = [share * weights.flatten(2) for share in down]
    shares = [vertical * horizontal for vertical in down for horizontal in across]
    row_parts, share_parts = (
        torch.cat([one.reshape(parts, -1, points) for one in corners], -1).split(1)
        for corners in (rows, shares)
    )
    table = values.reshape(-1, head_width)
    mixed = [
        share.view(-1, 1, 4 * points) @ F.embedding(row.view(-1, 4 * points), table)
        for row, share in zip(row_parts, share_parts, strict=True)
    ]
    return torch.cat(mixed).view(1, -1, heads * head_width)


def _corners(place: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor, list[Tensor]]:
    """Along one axis: the first of two cells inside the map, the step to the other, their shares.

    A place outside the map is too far from both cells to have a share in either.
    """
    position = place * lengths - 0.5
    step = (lengths - 1).clamp(max=1)
    first = torch.minimum(position.floor().relu(), lengths - 1 - step)
    distance = position - first
    return first, step, [(1 - distance.abs()).relu(), (step - (distance - 1).abs()).relu()]
