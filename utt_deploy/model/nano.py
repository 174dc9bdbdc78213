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
from utt_deploy.model.refiner import Refiner
from utt_deploy.model.search import GlobalSearch, Seeds, with_active
from utt_deploy.model.transformer import Correlation

# The pull towards the expected position: a Gaussian this many target sizes wide, over a floor.
PRIOR_SIGMA = 0.9
PRIOR_FLOOR = 0.1
# Sizes are regressed relative to a square of this many cells.
ANCHOR_CELLS = 4
MIN_HEAT = -10.0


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
        return self.read(features, self.correlate(features, targets), targets.shape[1])

    def correlate(self, features: Tensor, targets: Tensor) -> Tensor:
        """(V * N, hidden, h, w) maps of how each cell and its neighbours resemble each target."""
        matched = self.correlation(targets.mean(2), targets, features.flatten(1, 2).unsqueeze(1))
        maps = matched.flatten(0, 1).unflatten(1, features.shape[1:3])
        return self.tower(maps.permute(0, 3, 1, 2))

    def read(self, features: Tensor, correlated: Tensor, count: int) -> tuple[Tensor, Tensor]:
        output = self.output(correlated).flatten(2).transpose(1, 2)
        heat, shift, log_size = output.unflatten(0, (features.shape[0], count)).split([1, 2, 2], -1)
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
        if config.search:
            self.search = GlobalSearch(config, config.search, self.proposal.output.in_channels)
        if config.refiner:
            self.refiner = Refiner(config.width)

    def features(self, images: Tensor) -> Tensor:
        """The (V, h, w, C) maps of (V, H, W, 3) uint8 RGB images."""
        return self.backbone(self.normalise(images)).permute(0, 2, 3, 1)

    def scan(
        self, features: Tensor, targets: Tensor, carried: Tensor
    ) -> tuple[Tensor, Seeds | None]:
        """The maps and the seeds that the global search takes, for one target in each view."""
        decoded, sizes = self.decoder(features, targets), self.search.sizes
        correlated = self.proposal.correlate(features, decoded)
        maps = torch.cat([correlated.permute(0, 2, 3, 1), features], -1)
        if not sizes.seeded:
            return maps, None
        heat, boxes = self.proposal.read(features, correlated, 1)
        heat = heat.unflatten(2, features.shape[1:3])
        peaks = torch.where(heat >= F.max_pool2d(heat, 3, 1, 1), heat, heat + MIN_HEAT)
        heat, cells = peaks.flatten(1).topk(sizes.queries)
        starts = with_active(boxes[:, 0].gather(1, cells[..., None].expand(-1, -1, 4)), carried)
        apart = (torch.eye(sizes.queries, device=features.device) - 1) * 1e4
        copies = decoded.expand(-1, sizes.queries, -1, -1)
        steps, states = self.transformer(features, copies, starts, apart)
        scores = torch.cat([heat[..., None].clamp(min=MIN_HEAT), self.presence(states[-1])], -1)
        return maps, Seeds(steps[-1], torch.cat([states[-1], scores], -1))
