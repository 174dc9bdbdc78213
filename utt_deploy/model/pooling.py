"""Reading parts of feature maps. RoIAlign is two matrix products.

TensorRT has RoiAlign only as a plugin and has had faults in GridSample, which ONNX Runtime runs
several times slower than this. Bilinear sampling on an upright grid separates by axis.
"""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F


def pool_boxes(
    features: Tensor, xyxy: Tensor, *, stride: int, grid: int, samples: int, context: float = 1.0
) -> Tensor:
    """Pool (V, h, w, C) maps in (V, N, 4) pixel boxes to (V, N, grid * grid, C) cells.

    Equals torchvision's `roi_align(aligned=True, sampling_ratio=samples)` on the boxes grown
    about their centres by `context`.
    """
    views, height, width, channels = features.shape
    side = grid * samples
    steps = ((torch.arange(side, device=xyxy.device) + 0.5) / side - 0.5) * context + 0.5
    start, end = (xyxy / stride - 0.5).unsqueeze(-1).split(2, -2)
    x, y = (start + (end - start) * steps).unsqueeze(-1).split(1, 2)
    rows = _weights(y, height, samples).flatten(1, 3) @ features.flatten(2)
    rows = rows.reshape(views, xyxy.shape[1], grid, width, channels)
    return (_weights(x, width, samples) @ rows).flatten(2, 3)


def _weights(points: Tensor, length: int, samples: int) -> Tensor:
    """The share that each of `length` cells has in each bin, from (..., points, 1) positions."""
    cells = torch.arange(length, device=points.device, dtype=points.dtype)
    # Up to one cell outside the map a point reads the edge, and further out it reads zero.
    overhang = points - torch.minimum(points.relu(), cells.new_full((1,), length - 1))
    peak = (overhang.abs() <= 1).to(points.dtype)
    weights = (peak - (points - overhang - cells).abs()).relu()
    return weights if samples == 1 else weights.unflatten(-2, (-1, samples)).mean(-2)


def neighbourhoods(maps: Tensor, steps: Sequence[tuple[int, int]]) -> Tensor:
    """For every second row and column of (V, h, w, C) maps, the cells at these steps from it.

    Steps are rows and columns from -1 to 1, and a cell outside the map is zero. The result is
    (V, ceil(h / 2), ceil(w / 2), steps * C).
    """
    padded = F.pad(maps, (0, 0, 1, 1, 1, 1))
    rows, columns = (2 * torch.arange((n + 1) // 2, device=maps.device) for n in maps.shape[1:3])
    width = padded.shape[2]
    cells = torch.stack([(rows[:, None] + y + 1) * width + columns + x + 1 for y, x in steps], -1)
    found = padded.flatten(1, 2).index_select(1, cells.flatten())
    return found.reshape(maps.shape[0], rows.shape[0], columns.shape[0], len(steps) * maps.shape[3])
