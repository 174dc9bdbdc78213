"""The refiner: a small network that fits a roughly right box to its object.

It sees the box stretched to a square in the middle of a patch, so it needs no search and no
pooling, and a thin object gets as many pixels across as along.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from utt_deploy.bundle import CLOSE_UP_SIDE
from utt_deploy.model.layers import conv_norm
from utt_deploy.model.mobilenet import MobileNet

STRIDE, HIDDEN = 8, 48
CELLS = CLOSE_UP_SIDE // STRIDE
# A look is the cells of the box and of a ring around it, which tells a part from a whole.
LOOK_CELLS = CELLS // 2 + 2


class Refined(NamedTuple):
    """For each of N patches, in units of the given box, which runs from 0 to 1 each way.

    Attributes:
        edges: (N, 4) of the object.
        log_errors: (N, 4), how far each edge is likely to be off.
        presence: (N,) logits.
        maps: (N, HIDDEN, CELLS, CELLS), which the edges are read from.
    """

    edges: Tensor
    log_errors: Tensor
    presence: Tensor
    maps: Tensor


class Refiner(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.backbone = MobileNet(width)
        self.detail = conv_norm(32, HIDDEN, 3, stride=2, relu=False)
        self.matched = conv_norm(LOOK_CELLS**2 + width, HIDDEN, relu=False)
        self.places = nn.Parameter(0.1 * torch.randn(1, HIDDEN, CELLS, CELLS))
        self.near = conv_norm(HIDDEN, HIDDEN, 3)
        self.far = nn.Sequential(
            conv_norm(HIDDEN, 64, 3, stride=2), conv_norm(64, 64, 3), conv_norm(64, HIDDEN, 3)
        )
        self.joined = conv_norm(HIDDEN, HIDDEN, 3)
        self.votes = nn.Conv2d(HIDDEN, 8, 1)
        self.votes.weight.data.mul_(0.1)
        self.judge = nn.Sequential(
            conv_norm(HIDDEN, 32, 3, stride=2), nn.Flatten(), nn.Linear(32 * (CELLS // 4) ** 2, 5)
        )

    def see(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """Fine maps of normalised (N, 3, S, S) patches, and coarse ones of normalised vectors."""
        fine = self.backbone.stride4(pixels)
        cells = self.backbone.from_stride4(fine).permute(0, 2, 3, 1)
        return fine, F.layer_norm(cells, cells.shape[-1:])

    def look(self, cells: Tensor) -> Tensor:
        inner = slice((CELLS - LOOK_CELLS) // 2, (CELLS + LOOK_CELLS) // 2)
        return cells[:, inner, inner].flatten(1, 2)

    def forward(self, fine: Tensor, cells: Tensor, looks: Tensor) -> Refined:
        # Normalised vectors have length sqrt(C); the 4 lifts cosines to the scale of the cells.
        cosines = cells @ (looks * (4 / looks.shape[-1])).transpose(1, 2)[:, None]
        maps = self.matched(torch.cat([cosines, cells], -1).permute(0, 3, 1, 2))
        maps = self.near((maps + self.detail(fine) + self.places).relu())
        far = self.far(maps)
        maps = self.joined(maps + F.interpolate(far, scale_factor=2.0))
        # Every cell votes for each edge, as a step from its own centre.
        weights, steps = self.votes(maps).float().flatten(2).split(4, 1)
        centres = (torch.arange(CELLS, device=maps.device) + 0.5) * 2 / CELLS - 0.5
        places = torch.stack(torch.meshgrid(centres, centres, indexing="xy") * 2).flatten(1)
        edges = (weights.softmax(-1) * (places + steps * (2 / CELLS))).sum(-1)
        log_errors, presence = self.judge(far).float().split(4, 1)
        return Refined(edges, log_errors - 3, presence.squeeze(1), maps)
