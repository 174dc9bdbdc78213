"""`utt-nano`: a target is a grid of tokens, and the network says whether it is present."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from utt_deploy.model.config import ModelConfig
from utt_deploy.model.layers import conv_norm
from utt_deploy.model.mobilenet import MobileNet
from utt_deploy.model.network import UnifiedTracker
from utt_deploy.model.positions import cell_centres
from utt_deploy.model.transformer import Correlation

# The pull towards the expected position: a Gaussian this many target sizes wide, over a floor.
PRIOR_SIGMA = 0.9
PRIOR_FLOOR = 0.1
# Sizes are regressed relative to a square of this many cells.
ANCHOR_CELLS = 4


class TokenCorrelation(nn.Module):
    """Correlation attention for a target of several tokens.

    Each cell is described by its cosine with every token, by the paper's (f . S) S for the whole
    target, and by itself.
    """

    def __init__(self, width: int, tokens: int, outputs: int) -> None:
        super().__init__()
        self.width = width
        self.from_cosines = nn.Linear(tokens, outputs)
        self.from_cells = nn.Linear(width, 2 * outputs, bias=False)

    def forward(self, summary: Tensor, tokens: Tensor, cells: Tensor) -> Tensor:
        """(..., C) summary, (..., T, C) tokens and (..., cells, C) give (..., cells, outputs)."""
        cells = F.layer_norm(cells, (self.width,))
        # Normalised vectors have length sqrt(C); the 4 lifts cosines to the scale of the cells.
        probes = torch.cat([tokens, summary.unsqueeze(-2)], -2) * (4 / self.width)
        cosines, gate = (cells @ probes.transpose(-1, -2)).split(tokens.shape[-2], -1)
        gated, plain = self.from_cells(cells).chunk(2, -1)
        return self.from_cosines(cosines) + gate * gated + plain


class GridCorrelation(Correlation):
    """Correlates pooled cells with a target's tokens and condenses the grid to one vector."""

    def __init__(self, config: ModelConfig, hidden: int = 32, condensed: int = 48) -> None:
        super().__init__(condensed * math.ceil(config.pool_grid / 2) ** 2, config.width)
        self.grid = config.pool_grid
        self.correlation = TokenCorrelation(config.width, config.tokens, hidden)
        self.condense = nn.Conv2d(hidden, condensed, 3, stride=2, padding=1)

    def forward(self, summary: Tensor, tokens: Tensor, cells: Tensor, linear: nn.Linear) -> Tensor:
        matched = self.correlation(summary, tokens, cells).relu()
        maps = matched.flatten(0, 1).unflatten(1, (self.grid, self.grid)).permute(0, 3, 1, 2)
        return linear(self.condense(maps).relu().flatten(1).unflatten(0, summary.shape[:2]))


class CentreProposal(nn.Module):
    """Scores every cell as the target's centre, and regresses a box from it."""

    def __init__(self, config: ModelConfig, hidden: int = 48) -> None:
        super().__init__()
        self.stride = config.stride
        self.correlation = TokenCorrelation(config.width, config.tokens, hidden)
        self.output = nn.Conv2d(hidden, 5, 1)
        self.tower = nn.Sequential(nn.ReLU(), *(conv_norm(hidden, hidden, 3) for _ in range(3)))
        self.output.weight.data.mul_(0.1)
        # Nearly every cell is background, so the heat starts low.
        self.output.bias = nn.Parameter(torch.tensor([-4.0, 0, 0, 0, 0]))

    def forward(self, features: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """Heat logits (V, N, cells) and pixel boxes (V, N, cells, 4)."""
        views, count = targets.shape[:2]
        cells = features.flatten(1, 2).unsqueeze(1)
        matched = self.correlation(targets.mean(2), targets, cells)
        maps = matched.flatten(0, 1).unflatten(1, features.shape[1:3]).permute(0, 3, 1, 2)
        output = self.output(self.tower(maps)).flatten(2).transpose(1, 2)
        heat, shift, log_size = output.unflatten(0, (views, count)).split([1, 2, 2], -1)
        centre = self.cell_centres(features) + shift * self.stride
        half = log_size.clamp(max=3).exp() * (ANCHOR_CELLS * self.stride / 2)
        return heat.squeeze(-1), torch.cat([centre - half, centre + half], -1)

    def propose(self, features: Tensor, targets: Tensor, expected: Tensor) -> Tensor:
        """The (V, N, 4) box of each target's best cell, given where it is `expected`."""
        heat, boxes = self(features, targets)
        start, end = expected.unsqueeze(2).split(2, -1)
        size = end - start
        distance = (self.cell_centres(features) - (start + end) / 2).square().sum(-1)
        prior = (distance / (size[..., 0] * size[..., 1] * (-2 * PRIOR_SIGMA**2))).exp()
        best = (heat.sigmoid() * (prior + PRIOR_FLOOR)).argmax(-1)
        return boxes.gather(2, best[..., None, None].expand(-1, -1, 1, 4)).squeeze(2)

    def cell_centres(self, features: Tensor) -> Tensor:
        """Pixel x, y of each cell, row by row."""
        return cell_centres(features) * self.stride


class NanoTracker(UnifiedTracker):
    def __init__(self, config: ModelConfig) -> None:
        super().__init__(config, GridCorrelation)
        self.backbone = MobileNet(config.width)
        self.proposal = CentreProposal(config)
        self.presence = nn.Sequential(
            nn.Linear(config.width, config.width), nn.ReLU(), nn.Linear(config.width, 1)
        )

    def features(self, images: Tensor) -> Tensor:
        """The (V, h, w, C) maps of (V, H, W, 3) uint8 RGB images."""
        return self.backbone(self.normalise(images)).permute(0, 2, 3, 1)
