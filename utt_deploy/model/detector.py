"""The paper's detection head: Deformable DETR with box refinement, on four levels."""

import math
from collections.abc import Iterator

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from utt_deploy.model.config import PaperConfig, SearchConfig
from utt_deploy.model.deformable import GATHER_PARTS, LEVELS, DeformableAttention, Levels
from utt_deploy.model.layers import Attention, feed_forward
from utt_deploy.model.positions import cell_centres, unpadded_codes
from utt_deploy.model.pyramid import PyramidProjection

PRIOR_SCORE = 0.01


class EncoderLayer(nn.Module):
    def __init__(self, config: PaperConfig) -> None:
        super().__init__()
        self.self_attn = DeformableAttention(config.width, config.heads, GATHER_PARTS)
        self.ffn = feed_forward(config.width, config.ffn_width)
        self.norm1, self.norm2 = nn.LayerNorm(config.width), nn.LayerNorm(config.width)

    def forward(self, source: Tensor, codes: Tensor, reference: Tensor, levels: Levels) -> Tensor:
        source = self.norm1(source + self.self_attn(source + codes, reference, source, levels))
        return self.norm2(source + self.ffn(source))


class QueryLayer(nn.Module):
    def __init__(self, config: PaperConfig | SearchConfig) -> None:
        super().__init__()
        self.self_attn = Attention(config.width, config.heads)
        self.cross_attn = DeformableAttention(config.width, config.heads)
        self.ffn = feed_forward(config.width, config.ffn_width)
        self.norm1, self.norm2, self.norm3 = (nn.LayerNorm(config.width) for _ in range(3))

    def forward(
        self, queries: Tensor, codes: Tensor, reference: Tensor, memory: Tensor, levels: Levels
    ) -> Tensor:
        queries = self.norm2(queries + self.self_attn(queries + codes, values=queries))
        queries = self.norm1(queries + self.cross_attn(queries + codes, reference, memory, levels))
        return self.norm3(queries + self.ffn(queries))


class DetectionHead(nn.Module):
    def __init__(self, config: PaperConfig, backbone_widths: tuple[int, ...]) -> None:
        super().__init__()
        self.config = config
        width, layers = config.width, range(config.detector_layers)
        self.projection = PyramidProjection(backbone_widths, width)
        self.level_embed = nn.Parameter(torch.randn(LEVELS, width))
        self.encoder = nn.ModuleList(EncoderLayer(config) for _ in range(config.encoder_layers))
        self.query_embed = nn.Embedding(config.queries, 2 * width)
        self.reference_points = nn.Linear(width, 2)
        self.decoder = nn.ModuleList(QueryLayer(config) for _ in layers)
        self.box_head = nn.ModuleList(_box_head(width, is_first=not layer) for layer in layers)
        self.class_head = nn.ModuleList(_class_head(width, config.classes) for _ in layers)

    def forward(self, pyramid: list[Tensor]) -> Iterator[tuple[Tensor, Tensor]]:
        """After each layer, the (V, Q, C) queries and their centres and sizes in 0..1."""
        memory, levels = self.encode(pyramid)
        codes, queries = self.query_embed.weight.expand(memory.shape[0], -1, -1).chunk(2, -1)
        reference = self.reference_points(codes).sigmoid()
        for layer, box_head in zip(self.decoder, self.box_head, strict=True):
            queries = layer(queries, codes, reference, memory, levels)
            logits = (reference.clamp(min=1e-5) / (1 - reference).clamp(min=1e-5)).log()
            # The first references are points, and say nothing of the size.
            boxes = (box_head(queries) + F.pad(logits, (0, 4 - logits.shape[-1]))).sigmoid()
            yield queries, boxes
            reference = boxes.detach()

    def encode(self, pyramid: list[Tensor]) -> tuple[Tensor, Levels]:
        """The (V, cells, C) memory of the backbone's three maps."""
        maps = self.projection(pyramid)
        levels = Levels.of(maps, self.config.heads)
        codes, centres = [], []
        for level, embedding in zip(maps, self.level_embed, strict=True):
            codes.append(unpadded_codes(level, self.config.width).flatten(0, 1) + embedding)
            x, y = cell_centres(level).unbind(-1)
            centres.append(torch.stack([x / level.shape[2], y / level.shape[1]], -1))
        source = torch.cat([level.flatten(1, 2) for level in maps], 1)
        places = torch.cat(codes), torch.cat(centres)[None]
        for layer in self.encoder:
            source = layer(source, *places, levels)
        return source, levels


def _box_head(width: int, *, is_first: bool) -> nn.Sequential:
    output = nn.Linear(width, 4)
    nn.init.zeros_(output.weight)
    output.bias = nn.Parameter(torch.tensor([0, 0, -2.0, -2.0]) * is_first)
    return nn.Sequential(*feed_forward(width, width), nn.ReLU(), output)


def _class_head(width: int, classes: int) -> nn.Linear:
    head = nn.Linear(width, classes)
    nn.init.constant_(head.bias, math.log(PRIOR_SCORE / (1 - PRIOR_SCORE)))
    return head
