"""The target transformer: moves each box onto its target, at a cost that grows only with N."""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn

from utt_deploy.model.config import ModelConfig
from utt_deploy.model.layers import Attention, feed_forward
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


class Correlation(nn.Module):
    """Compares a target with its pooled cells, and passes `outputs` values through `linear`.

    It is called with the (V, N, C) state, (V, N, T, C) tokens, (V, N, cells, C) cells and `linear`.
    """

    def __init__(self, outputs: int, hidden: int) -> None:
        super().__init__()
        self.outputs, self.hidden = outputs, hidden


class Iteration(nn.Module):
    def __init__(self, config: ModelConfig, correlation: Correlation) -> None:
        super().__init__()
        width = config.width
        self.self_attn = Attention(width, config.heads)
        self.correlation = correlation
        self.interact = nn.Sequential(
            *_normed_linear(correlation.outputs, correlation.hidden),
            *_normed_linear(correlation.hidden, width),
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
        first, *rest = self.interact
        matched = self.correlation(state, tokens, cells, first)
        for layer in rest:
            matched = layer(matched)
        state = self.norm2(state + matched)
        state = self.norm3(state + self.ffn(state))
        return state, self.deltas(self.box_head(state))


class TargetTransformer(nn.Module):
    def __init__(self, config: ModelConfig, correlation: Callable[..., Correlation]) -> None:
        super().__init__()
        self.config = config
        self.iterations = nn.ModuleList(
            Iteration(config, correlation(config)) for _ in range(config.iterations)
        )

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
