"""The target transformer: moves each box onto its target, at a cost that grows only with N."""

import math

import torch
from torch import Tensor, nn

from utt_deploy.model.config import ModelConfig
from utt_deploy.model.layers import Attention, TokenCorrelation, feed_forward
from utt_deploy.model.pooling import pool_boxes

MAX_LOG_GROWTH = math.log(62.5)


def apply_deltas(xyxy: Tensor, deltas: Tensor) -> Tensor:
    """Shift by the first two deltas, in half sizes, and scale by the exponential of the others."""
    start, end = xyxy.split(2, -1)
    shift, log_growth = deltas.split(2, -1)
    half = (end - start) / 2
    centre = start + half + shift * half
    half = half * log_growth.clamp(max=MAX_LOG_GROWTH).exp()
    return torch.cat([centre - half, centre + half], -1)


class GridCorrelation(nn.Module):
    """Correlates pooled cells with a target's tokens and condenses the grid to one vector."""

    def __init__(self, config: ModelConfig, hidden: int = 32, condensed: int = 48) -> None:
        super().__init__()
        self.grid = config.pool_grid
        self.correlation = TokenCorrelation(config.width, config.tokens, hidden)
        self.condense = nn.Conv2d(hidden, condensed, 3, stride=2, padding=1)
        self.outputs = condensed * math.ceil(self.grid / 2) ** 2

    def forward(self, summary: Tensor, tokens: Tensor, cells: Tensor) -> Tensor:
        matched = self.correlation(summary, tokens, cells).relu()
        maps = matched.flatten(0, 1).unflatten(1, (self.grid, self.grid)).permute(0, 3, 1, 2)
        return self.condense(maps).relu().flatten(1).unflatten(0, summary.shape[:2])


class Iteration(nn.Module):
    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        width = config.width
        self.self_attn = Attention(width, config.heads)
        self.correlation = GridCorrelation(config)
        self.interact = nn.Sequential(
            *_normed_linear(self.correlation.outputs, width), *_normed_linear(width, width)
        )
        self.ffn = feed_forward(width, config.ffn_width)
        self.norm1, self.norm2, self.norm3 = (nn.LayerNorm(width) for _ in range(3))
        self.box_head = nn.Sequential(
            *(_normed_linear(width, width, bias=False) for _ in range(config.box_head_layers))
        )
        self.deltas = nn.Linear(width, 4)
        nn.init.zeros_(self.deltas.weight)
        nn.init.zeros_(self.deltas.bias)

    def forward(
        self, state: Tensor, tokens: Tensor, cells: Tensor, logit_bias: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        state = self.norm1(state + self.self_attn(state, logit_bias))
        state = self.norm2(state + self.interact(self.correlation(state, tokens, cells)))
        state = self.norm3(state + self.ffn(state))
        return state, self.deltas(self.box_head(state))


class TargetTransformer(nn.Module):
    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.config = config
        self.iterations = nn.ModuleList(Iteration(config) for _ in range(config.iterations))

    def forward(
        self, features: Tensor, targets: Tensor, xyxy: Tensor, logit_bias: Tensor | None = None
    ) -> tuple[list[Tensor], list[Tensor]]:
        """The (V, N, 4) boxes and (V, N, C) states after each iteration.

        Targets of one view attend to each other; `logit_bias` can keep them apart.
        """
        config, state = self.config, targets.mean(2)
        boxes, states = [], []
        for iteration in self.iterations:
            cells = pool_boxes(
                features,
                xyxy,
                stride=config.stride,
                grid=config.pool_grid,
                samples=config.pool_samples,
                context=config.pool_context,
            )
            state, deltas = iteration(state, targets, cells, logit_bias)
            boxes.append(apply_deltas(xyxy, deltas))
            states.append(state)
            xyxy = boxes[-1].detach()
        return boxes, states


def _normed_linear(inputs: int, outputs: int, *, bias: bool = True) -> nn.Sequential:
    return nn.Sequential(nn.Linear(inputs, outputs, bias), nn.LayerNorm(outputs), nn.ReLU())
