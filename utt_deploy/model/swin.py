"""Swin-T (Liu et al., 2021) on (V, h, w, C) maps of any size."""

from collections import OrderedDict
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from utt_deploy.model.pooling import neighbourhoods

WINDOW, SHIFT, HEAD_WIDTH, PATCH = 7, 3, 32, 4
WIDTHS, DEPTHS = (96, 192, 384, 768), (2, 2, 6, 2)


class Windows(NamedTuple):
    """A map's cells dealt into windows: padding, roll and partition as one look-up.

    Attributes:
        cells: (windows, 49) the cell in each seat; h * w for a seat outside the map.
        seats: (h, w) the seat of each cell, counted through all windows.
        logit_bias: (windows, 1, 49, 49) keeps apart what the roll brought together.
    """

    cells: Tensor
    seats: Tensor
    logit_bias: Tensor | None


def deal_windows(maps: Tensor, shift: int) -> Windows:
    height, width = maps.shape[1:3]
    rows, row_seats, row_wraps = _deal_axis(height, shift, maps.device)
    columns, column_seats, column_wraps = _deal_axis(width, shift, maps.device)

    def joined(by_row: Tensor, by_column: Tensor) -> Tensor:
        return (by_row[:, None, :, None] + by_column[None, :, None, :]).reshape(-1, WINDOW**2)

    is_outside = joined((rows >= height).long(), (columns >= width).long()) > 0
    cells = torch.where(
        is_outside, rows.new_full((1,), height * width), joined(rows * width, columns)
    )
    # A seat is (window row, window column, row in the window, column in the window).
    row_within, column_within = row_seats % WINDOW, column_seats % WINDOW
    down = (row_seats - row_within) * (WINDOW * columns.shape[0]) + row_within * WINDOW
    across = (column_seats - column_within) * WINDOW + column_within
    regions = joined(2.0 * row_wraps, 1.0 * column_wraps)[:, None]
    apart = -100 * (regions[..., None] - regions[:, :, None]).abs().clamp(max=1)
    return Windows(cells, down[:, None] + across, apart if shift else None)


def _deal_axis(length: int, shift: int, device: torch.device) -> tuple[Tensor, Tensor, Tensor]:
    """The (windows, 7) positions in each window, each position's seat, and which seats wrapped."""
    windows = (length + WINDOW - 1) // WINDOW
    padded = windows * WINDOW
    starts = torch.arange(windows, device=device)[:, None] * WINDOW
    rolled = starts + torch.arange(shift, WINDOW + shift, device=device)
    wraps = (rolled >= padded).long()
    positions = torch.arange(length, device=device)
    seats = positions - shift + (positions < shift).long() * padded
    return rolled - wraps * padded, seats, wraps.float()


class WindowAttention(nn.Module):
    relative_position_index: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.heads = width // HEAD_WIDTH
        table = torch.empty((2 * WINDOW - 1) ** 2, self.heads)
        self.relative_position_bias_table = nn.Parameter(nn.init.normal_(table, std=0.02))
        places = (torch.arange(WINDOW)[:, None] * (2 * WINDOW - 1) + torch.arange(WINDOW)).flatten()
        index = places[:, None] - places + len(table) // 2
        self.register_buffer("relative_position_index", index)
        self.qkv, self.proj = nn.Linear(width, 3 * width), nn.Linear(width, width)

    def forward(self, maps: Tensor, windows: Windows) -> Tensor:
        # Padding is projected once, as one extra cell of zeros.
        packed = self.qkv(F.pad(maps.flatten(1, 2), (0, 0, 0, 1)))
        seated = packed.index_select(1, windows.cells.flatten())
        seated = seated.reshape(maps.shape[0], -1, WINDOW**2, 3 * self.heads, HEAD_WIDTH)
        query, key, value = seated.transpose(2, 3).chunk(3, 2)
        logits = query @ key.transpose(-1, -2) * HEAD_WIDTH**-0.5
        logits = logits + self.relative_position_bias_table[self.relative_position_index].permute(
            2, 0, 1
        )
        if windows.logit_bias is not None:
            logits = logits + windows.logit_bias
        mixed = (logits.softmax(-1) @ value).transpose(2, 3).flatten(3).flatten(1, 2)
        return self.proj(mixed.index_select(1, windows.seats.flatten())).view_as(maps)


class Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm1, self.norm2 = nn.LayerNorm(width), nn.LayerNorm(width)
        self.attn = WindowAttention(width)
        widen, narrow = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)
        self.mlp = nn.Sequential(OrderedDict(fc1=widen, gelu=nn.GELU(), fc2=narrow))

    def forward(self, maps: Tensor, windows: Windows) -> Tensor:
        maps = maps + self.attn(self.norm1(maps), windows)
        return maps + self.mlp(self.norm2(maps))


class Merge(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(4 * width)
        self.reduction = nn.Linear(4 * width, 2 * width, bias=False)

    def forward(self, maps: Tensor) -> Tensor:
        phases = neighbourhoods(maps, [(0, 0), (1, 0), (0, 1), (1, 1)])
        return self.reduction(self.norm(phases))


class Stage(nn.Module):
    """Its `downsample` is for the next stage to call, since a stage's output precedes it."""

    def __init__(self, width: int, depth: int) -> None:
        super().__init__()
        self.blocks = nn.ModuleList(Block(width) for _ in range(depth))
        self.downsample = Merge(width) if width != WIDTHS[-1] else nn.Identity()

    def forward(self, maps: Tensor) -> Tensor:
        windows = deal_windows(maps, 0), deal_windows(maps, SHIFT)
        for index, block in enumerate(self.blocks):
            maps = block(maps, windows[index % 2])
        return maps


class SwinTiny(nn.Module):
    widths = WIDTHS[1:]

    def __init__(self) -> None:
        super().__init__()
        self.patch_embed = nn.ModuleDict(
            {"proj": nn.Conv2d(3, WIDTHS[0], PATCH, PATCH), "norm": nn.LayerNorm(WIDTHS[0])}
        )
        self.layers = nn.ModuleList(map(Stage, WIDTHS, DEPTHS))
        self.norm1, self.norm2, self.norm3 = map(nn.LayerNorm, self.widths)

    def shallow(self, pixels: Tensor) -> tuple[Tensor, ...]:
        """(V, 3, H, W) pixels to maps at strides 8 and 16, and the trunk that `deep` continues."""
        # The convolution drops whatever of this padding completes no patch.
        patches = self.patch_embed["proj"](F.pad(pixels, (0, PATCH - 1, 0, PATCH - 1)))
        stride4 = self.layers[0](self.patch_embed["norm"](patches.permute(0, 2, 3, 1)))
        stride8 = self._stage(1, stride4)
        trunk = self._stage(2, stride8)
        return self.norm1(stride8), self.norm2(trunk), trunk

    def deep(self, trunk: Tensor) -> Tensor:
        return self.norm3(self._stage(3, trunk))

    def _stage(self, index: int, before: Tensor) -> Tensor:
        return self.layers[index](self.layers[index - 1].get_submodule("downsample")(before))
