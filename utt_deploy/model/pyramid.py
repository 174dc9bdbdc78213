"""Projecting a backbone's maps at strides 8, 16 and 32 to four levels of one width."""

import itertools

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from utt_deploy.model.layers import conv_norm, folded_norm
from utt_deploy.model.pooling import neighbourhoods, pool_boxes

STRIDES = (8, 16, 32, 64)
# The roots of the areas from which a box is read on the second, third and fourth level.
LEVEL_SIZES = (224, 448, 896)


class PyramidProjection(nn.ModuleList):
    def __init__(self, backbone_widths: tuple[int, ...], width: int) -> None:
        plain = (conv_norm(inputs, width, relu=False, bias=True) for inputs in backbone_widths)
        coarsest = conv_norm(backbone_widths[-1], width, 3, stride=2, relu=False, bias=True)
        super().__init__([*plain, coarsest])

    def forward(self, pyramid: list[Tensor]) -> list[Tensor]:
        return [self.level(index, maps) for index, maps in enumerate([*pyramid, pyramid[-1]])]

    def level(self, index: int, maps: Tensor) -> Tensor:
        return self[index](maps.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)

    def pool(self, pyramid: list[Tensor], xyxy: Tensor, samples: int) -> Tensor:
        """The (V, N, 1, C) RoIAlign of each box, on the level that suits its size."""
        width, height = (xyxy[..., 2:] - xyxy[..., :2]).unsqueeze(2).split(1, -1)
        pooled = self._pool_level(0, pyramid[0], xyxy, samples)
        for index, (size, maps) in enumerate(
            zip(LEVEL_SIZES, [*pyramid[1:], pyramid[-1]], strict=True), 1
        ):
            coarser = self._pool_level(index, maps, xyxy, samples)
            pooled = torch.where(width * height >= size**2, coarser, pooled)
        return pooled

    def _pool_level(self, index: int, maps: Tensor, xyxy: Tensor, samples: int) -> Tensor:
        def pool(cells: Tensor) -> Tensor:
            return pool_boxes(cells, xyxy, stride=STRIDES[index], grid=1, samples=samples)

        if self.training:
            return pool(self.level(index, maps))
        # With fixed statistics a projection is affine, so it can follow the pooling and skip all
        # the cells that no box reads. Its bias only reaches the samples that are on the map.
        kernel, bias = folded_norm(self[index])
        if kernel.shape[-1] == 3:
            maps = neighbourhoods(maps, list(itertools.product((-1, 0, 1), (-1, 0, 1))))
        projected = F.linear(pool(maps), kernel.permute(0, 2, 3, 1).flatten(1))
        return projected + bias * pool(torch.ones_like(maps[..., :1]))
