"""Cutting views out of a frame, for backends that keep the frame on a GPU."""

import torch
from torch import Tensor
from torch.nn import functional as F


def crop(frame: Tensor, rows: Tensor, columns: Tensor, padding_value: int) -> Tensor:
    """Bilinear (V, H, W, 3) RGB views of a BGR frame, at its (V, H) rows and (V, W) columns.

    It uses Gather, since TensorRT has had silent faults in GridSample.
    """
    height, width = frame.shape[:2]
    # TensorRT takes uint8 only as far as a Cast.
    pixels = frame.float().reshape(-1, 3)
    stride = columns.new_full((1,), width).int()
    views = rows.new_full((1,), padding_value)
    for row, down in _neighbours(rows[:, :, None], height):
        for column, across in _neighbours(columns[:, None], width):
            found = F.embedding(row * stride + column, pixels)
            views = views + (down * across)[..., None] * (found - padding_value)
    blue, green, red = (views + 0.5).floor().clamp(0, 255).split(1, -1)
    return torch.cat([red, green, blue], -1).to(torch.uint8)


def _neighbours(places: Tensor, length: int) -> list[tuple[Tensor, Tensor]]:
    """The pixels on either side of each place, and their shares; none for one outside the frame."""
    last, pairs = places.new_full((1,), length - 1), []
    for pixel in (places.floor(), places.floor() + 1):
        inside = torch.minimum(pixel.relu(), last)
        pairs.append((inside.int(), (1 - (places - pixel).abs()) * (inside == pixel)))
    return pairs
