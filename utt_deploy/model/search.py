"""GTELT (Zhou et al., 2022): an ensemble of local trackers that looks for a target anywhere."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from utt_deploy.model.config import ModelConfig, SearchConfig
from utt_deploy.model.deformable import LEVELS, Levels
from utt_deploy.model.detector import QueryLayer
from utt_deploy.model.layers import feed_forward
from utt_deploy.model.transformer import apply_deltas


class Seeds(NamedTuple):
    """Where Q local trackers start: (V, Q, 4) boxes, and (V, Q, C + 2) notes on what is there."""

    xyxy: Tensor
    notes: Tensor


class Identity(nn.Sequential):
    """Projects (..., T, C) looks to unit vectors, whose cosine says if two show one object."""

    def __init__(self, config: ModelConfig, width: int) -> None:
        self.grid = config.template_grid
        super().__init__(
            nn.Conv2d(config.width, width, 1),
            nn.ReLU(),
            nn.Conv2d(width, width // 2, 3),
            nn.ReLU(),
            nn.Flatten(),
            nn.Linear(width // 2 * (self.grid - 2) ** 2, 2 * width),
            nn.ReLU(),
            nn.Linear(2 * width, width),
        )

    def forward(self, input: Tensor) -> Tensor:
        grids = input.reshape(-1, self.grid, self.grid, input.shape[-1]).permute(0, 3, 1, 2)
        vectors = super().forward(grids).float().unflatten(0, input.shape[:-2])
        return vectors / (vectors.square().sum(-1, keepdim=True) + 1e-6).sqrt()


class GlobalSearch(nn.Module):
    """The last tracker is the active one whenever a box and a context are carried over to it."""

    def __init__(self, config: ModelConfig, sizes: SearchConfig, correlation_width: int) -> None:
        super().__init__()
        self.sizes, self.stride, self.target_size = sizes, config.stride, config.views.target_size
        width, layers = sizes.width, range(sizes.layers)
        self.to_memory = nn.Linear(correlation_width + config.width, width)
        self.default_queries = nn.Parameter(0.5 * torch.randn(sizes.queries, width))
        if sizes.seeded:
            self.from_notes = nn.Linear(config.width + 2, width)
        else:
            self.reference_points = nn.Linear(width, 2)
            nn.init.normal_(self.reference_points.weight, std=2 / math.sqrt(width))
        self.from_context, self.from_box = nn.Linear(width, width), nn.Linear(4, width)
        self.layers = nn.ModuleList(QueryLayer(sizes) for _ in layers)
        self.heads = nn.ModuleList(_head(width) for _ in layers)
        self.identity = Identity(config, sizes.identity_width)

    def forward(
        self, maps: Tensor, seeds: Seeds | None, carried: Tensor, context: Tensor
    ) -> tuple[list[Tensor], list[Tensor], Tensor]:
        """Each layer's (V, Q, 4) boxes and (V, Q) class logits, and the last (V, Q, C) contexts.

        Args:
            maps: (V, h, w, C) features, joined with their correlation with the target.
            carried, context: (V, 1, 4) and (V, 1, C) of the active tracker; an empty box for none.
        """
        pyramid = [self.to_memory(maps).permute(0, 3, 1, 2)]
        while len(pyramid) < LEVELS:
            pyramid.append(F.max_pool2d(pyramid[-1], 3, 2, 1))
        pyramid = [level.permute(0, 2, 3, 1) for level in pyramid]
        levels = Levels.of(pyramid, self.sizes.heads)
        memory = torch.cat([level.flatten(1, 2) for level in pyramid], 1)
        size = torch.stack([levels.widths[0], levels.heights[0]]) * self.stride

        queries = self.default_queries.expand(maps.shape[0], -1, -1)
        if seeds:
            queries, xyxy = queries + self.from_notes(seeds.notes), seeds.xyxy
        else:
            centres, half = (
                self.reference_points(queries).float().sigmoid() * size,
                self.target_size,
            )
            xyxy = with_active(torch.cat([centres - half, centres + half], -1), carried)
        active = queries[:, -1:] + self.from_context(context) * _is_box(carried)
        queries = torch.cat([queries[:, :-1], active], 1)

        steps, logits = [], []
        for layer, head in zip(self.layers, self.heads, strict=True):
            start, end = xyxy.split(2, -1)
            centre, extent = (start + end) / 2 / size, (end - start).clamp(min=1)
            codes = self.from_box(torch.cat([centre, (extent / self.target_size).log()], -1))
            queries = layer(queries, codes, torch.cat([centre, extent / size], -1), memory, levels)
            deltas, logit = head(queries).float().split(4, -1)
            steps.append(apply_deltas(xyxy, deltas))
            logits.append(logit.squeeze(-1))
            xyxy = steps[-1].detach()
        return steps, logits, queries


def with_active(xyxy: Tensor, carried: Tensor) -> Tensor:
    """(V, Q, 4) boxes, with the carried one in the last place if there is one."""
    return torch.cat([xyxy[:, :-1], torch.where(_is_box(carried), carried, xyxy[:, -1:])], 1)


def _is_box(xyxy: Tensor) -> Tensor:
    return xyxy[..., 2:3] > xyxy[..., :1]


def _head(width: int) -> nn.Sequential:
    """Four box deltas and a class logit."""
    output = nn.Linear(width, 5)
    nn.init.zeros_(output.weight)
    output.bias = nn.Parameter(torch.tensor([0, 0, 0, 0, -2.0]))
    return nn.Sequential(*feed_forward(width, width)[:2], output)
