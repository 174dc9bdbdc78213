"""The target decoder, which adapts a target to the current map, and the first box it proposes."""

import torch
from torch import Tensor, nn

from utt_deploy.model.config import ModelConfig
from utt_deploy.model.layers import Attention, TokenCorrelation, conv_norm, feed_forward

# The pull towards the expected position: a Gaussian this many target sizes wide, over a floor.
PRIOR_SIGMA = 0.9
PRIOR_FLOOR = 0.1
# Sizes are regressed relative to a square of this many cells.
ANCHOR_CELLS = 4


class DecoderLayer(nn.Module):
    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.self_attn = Attention(config.width, config.heads)
        self.cross_attn = Attention(config.width, config.heads)
        self.ffn = feed_forward(config.width, config.ffn_width)
        self.norm1, self.norm2, self.norm3 = (nn.LayerNorm(config.width) for _ in range(3))

    def forward(self, targets: Tensor, cells: Tensor) -> Tensor:
        """(V, N, T, C) targets attend to their own tokens, then to (V, cells, C)."""
        targets = self.norm1(targets + self.self_attn(targets.flatten(0, 1)).view_as(targets))
        seen = self.cross_attn.over_map(targets.flatten(1, 2), cells, cells)
        targets = self.norm2(targets + seen.view_as(targets))
        return self.norm3(targets + self.ffn(targets))


class TargetDecoder(nn.Module):
    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.layers = nn.ModuleList(DecoderLayer(config) for _ in range(config.decoder_layers))
        self.norm = nn.LayerNorm(config.width)

    def forward(self, features: Tensor, targets: Tensor) -> Tensor:
        cells = features.flatten(1, 2)
        for layer in self.layers:
            targets = layer(targets, cells)
        return self.norm(targets)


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
        rows, columns = (torch.arange(n, device=features.device) for n in features.shape[1:3])
        lattice = torch.stack(torch.meshgrid(columns, rows, indexing="xy"), -1)
        return (lattice.flatten(0, 1) + 0.5) * self.stride
