"""The paper's model in eager PyTorch with nothing dropped: the baseline for speed.

Apart from the backbone it shares no code with the package, so the tests also take it as a second
opinion. It reads the authors' state dict, and sees one image at a time.
"""

import math

import torch
from torch import Tensor
from torch.nn import functional as F
from torchvision.ops import box_convert, roi_align

from utt_deploy.model.paper import PaperTracker

HEADS, LEVELS, POINTS = 8, 4, 4


class EagerPaper:
    def __init__(self, state: dict[str, Tensor], network: PaperTracker) -> None:
        self.state, self.network, self.config = state, network, network.config

    def see(self, image: Tensor, padding: Tensor) -> dict:
        """Everything that the authors' code computes for an (H, W, 3) image before any head."""
        backbone = self.network.backbone
        shallow = backbone.shallow(self.network.normalise(image[None]).contiguous())
        raw = [m.permute(0, 3, 1, 2) for m in (*shallow[:2], backbone.deep(shallow[-1]))]
        return {"raw": raw, "padding": padding, **self._project("tracking_proj", raw, padding)}

    def embed(self, seen: dict, xyxy: Tensor, *, by_size: bool) -> Tensor:
        sizes = (xyxy[:, 2:] - xyxy[:, :2]).prod(1).sqrt()
        levels = (4 + (sizes / 224 + 1e-8).log2()).floor().clamp(3, 6) - 3
        levels = levels if by_size else torch.ones_like(levels)
        pooled = torch.zeros(len(xyxy), self.config.width)
        for level, maps in enumerate(seen["maps"]):
            rows = levels == level
            pooled[rows] = roi_align(maps, [xyxy[rows]], 1, 1 / (8 << level), 2, True).flatten(1)
        return self._norm("target_proj.1", self._linear("target_proj.0", pooled))

    def search(self, seen: dict, target: Tensor) -> Tensor:
        maps, codes, mask = (seen[name][1] for name in ("maps", "codes", "masks"))
        cells = maps[0].flatten(1).T
        for index in range(self.config.decoder_layers):
            layer = f"sot_decoder.layers.{index}"
            update = self._attend(f"{layer}.self_attn", target, target, target)
            target = self._norm(f"{layer}.norm1", target + update)
            update = self._attend(f"{layer}.multihead_attn", target, cells + codes, cells, mask)
            target = self._norm(f"{layer}.norm2", target + update)
            target = self._norm(f"{layer}.norm3", target + self._ffn(layer, target))
        target = self._norm("sot_decoder.norm", target)
        heat = (cells @ target.T * cells).T.reshape(maps.shape)
        for index in range(1, 5):
            heat = self._conv_norm(f"sot_proposal.conv{index}", heat).relu()
        chances = F.conv2d(heat, *self._weights("sot_proposal.conv5")).flatten(2).softmax(2)[0]
        corners = chances @ _lattice(*mask.shape, 0) * torch.tensor(seen["padding"].shape[::-1])
        return self.move(seen, target, corners.view(1, 4))

    def move(self, seen: dict, targets: Tensor, xyxy: Tensor) -> Tensor:
        for index in range(self.config.iterations):
            layer, head = (f"track_head.{n}.{index}" for n in ("interact_layers", "box_module"))
            cells = roi_align(seen["maps"][1], [xyxy], 7, 1 / 16, 2, True).flatten(2).mT
            update = self._attend(f"{layer}.self_attn", targets, targets, targets)
            targets = self._norm(f"{layer}.norm1", targets + update)
            update = (cells @ targets[..., None] * cells).flatten(1)
            for step in (1, 2):
                update = self._linear(f"{layer}.interact.fc{step}", update)
                update = self._norm(f"{layer}.interact.norm{step}", update).relu()
            targets = self._norm(f"{layer}.norm2", targets + update)
            hidden = targets = self._norm(f"{layer}.norm3", targets + self._ffn(layer, targets))
            for step in range(3):
                hidden = self._linear(f"{head}.{step}.0", hidden)
                hidden = self._norm(f"{head}.{step}.1", hidden).relu()
            shift, growth = self._linear(f"{head}.3", hidden).chunk(2, 1)
            centre, size = box_convert(xyxy, "xyxy", "cxcywh").chunk(2, 1)
            moved = [centre + shift * size / 2, size * growth.clamp(max=math.log(62.5)).exp()]
            xyxy = box_convert(torch.cat(moved, 1), "cxcywh", "xyxy")
        return xyxy

    def detect(self, seen: dict) -> tuple[Tensor, Tensor]:
        """The logits, and the boxes in pixels. The authors' tracker never pads a whole frame."""
        levels = self._project("detection_proj", seen["raw"], seen["padding"])
        shapes = [mask.shape for mask in levels["masks"]]
        source = torch.cat([maps[0].flatten(1).T for maps in levels["maps"]])
        codes = torch.cat(list(map(torch.add, levels["codes"], self.state["level_embed"])))
        reference = torch.cat([_lattice(*shape, 0.5) for shape in shapes])
        for index in range(self.config.encoder_layers):
            layer = f"encoder.layers.{index}"
            update = self._deform(f"{layer}.self_attn", source + codes, reference, source, shapes)
            source = self._norm(f"{layer}.norm1", source + update)
            source = self._norm(f"{layer}.norm2", source + self._ffn(layer, source))
        codes, queries = self.state["query_embed.weight"].chunk(2, 1)
        reference = self._linear("reference_points", codes).sigmoid()
        for index in range(self.config.detector_layers):
            layer = f"det_decoder.layers.{index}"
            update = self._attend(f"{layer}.self_attn", queries + codes, queries + codes, queries)
            queries = self._norm(f"{layer}.norm2", queries + update)
            update = self._deform(f"{layer}.cross_attn", queries + codes, reference, source, shapes)
            queries = self._norm(f"{layer}.norm1", queries + update)
            queries = self._norm(f"{layer}.norm3", queries + self._ffn(layer, queries))
            for _ in range(2):  # Once for the next reference, and once as this layer's output.
                box = queries
                for step in range(3):
                    box = self._linear(
                        f"box_head.{index}.layers.{step}", box.relu() if step else box
                    )
            box[:, : reference.shape[1]] += reference.logit(1e-5)
            reference, logits = box.sigmoid(), self._linear(f"class_head.{index}", queries)
        size = torch.tensor(2 * seen["padding"].shape[::-1])
        return logits, box_convert(reference, "cxcywh", "xyxy") * size

    def _deform(
        self, name: str, queries: Tensor, reference: Tensor, source: Tensor, shapes: list
    ) -> Tensor:
        values = self._linear(f"{name}.value_proj", source).T.unflatten(0, (HEADS, -1))
        offsets = self._linear(f"{name}.sampling_offsets", queries).view(
            -1, HEADS, LEVELS, POINTS, 2
        )
        weights = self._linear(f"{name}.attention_weights", queries).view(len(queries), HEADS, -1)
        reference = reference[:, None, None, None]
        is_box = reference.shape[-1] == 4
        spread = reference[..., 2:] / 8 if is_box else 1 / torch.tensor(shapes)[:, None]
        grids = 2 * (reference[..., :2] + offsets * spread).transpose(0, 1) - 1
        maps = values.contiguous().split([shape.numel() for shape in shapes], 2)
        samples = [
            F.grid_sample(maps[level].unflatten(2, shape), grids[:, :, level], align_corners=False)
            for level, shape in enumerate(shapes)
        ]
        mixed = (torch.cat(samples, -1) * weights.softmax(-1).transpose(0, 1)[:, None]).sum(-1)
        return self._linear(f"{name}.output_proj", mixed.flatten(0, 1).T)

    def _project(self, name: str, raw: list[Tensor], padding: Tensor) -> dict[str, list[Tensor]]:
        maps = [
            self._conv_norm(f"{name}.{level}", one, stride=1 + (level == 3))
            for level, one in enumerate([*raw, raw[-1]])
        ]
        masks = [F.interpolate(padding[None, None].float(), m.shape[2:])[0, 0] > 0 for m in maps]
        return {"maps": maps, "masks": masks, "codes": [self._codes(mask) for mask in masks]}

    def _codes(self, mask: Tensor) -> Tensor:
        half = self.config.width // 2
        counts = torch.stack([(~mask).cumsum(0), (~mask).cumsum(1)], -1)
        totals = torch.stack(torch.broadcast_tensors(counts[-1:, :, 0], counts[:, -1:, 1]), -1)
        channels = torch.arange(half)
        angles = (2 * math.pi * counts / (totals + 1e-6))[..., None]
        angles = angles / 10000 ** (channels // 2 * 2 / half)
        return (angles + channels % 2 * math.pi / 2).sin().reshape(-1, 2 * half)

    def _attend(
        self, name: str, queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None = None
    ) -> Tensor:
        packed = (self.state[f"{name}.in_proj_{part}"] for part in ("weight", "bias"))
        return F.multi_head_attention_forward(
            *(queries, keys, values, self.config.width, HEADS, *packed, None, None, False, 0),
            *self._weights(f"{name}.out_proj"),
            key_padding_mask=None if mask is None else mask.flatten(),
        )[0]

    def _conv_norm(self, name: str, maps: Tensor, stride: int = 1) -> Tensor:
        weight, bias = self._weights(f"{name}.0")
        statistics = (self.state[f"{name}.1.running_{part}"] for part in ("mean", "var"))
        maps = F.conv2d(maps, weight, bias, stride, weight.shape[-1] // 2)
        return F.batch_norm(maps, *statistics, *self._weights(f"{name}.1"))

    def _ffn(self, layer: str, values: Tensor) -> Tensor:
        return self._linear(f"{layer}.linear2", self._linear(f"{layer}.linear1", values).relu())

    def _linear(self, name: str, values: Tensor) -> Tensor:
        return F.linear(values, *self._weights(name))

    def _norm(self, name: str, values: Tensor) -> Tensor:
        return F.layer_norm(values, values.shape[-1:], *self._weights(name))

    def _weights(self, name: str) -> tuple[Tensor, Tensor | None]:
        return self.state[f"{name}.weight"], self.state.get(f"{name}.bias")


def _lattice(height: int, width: int, shift: float) -> Tensor:
    """The x, y of each cell, row by row, as shares of the map."""
    rows, columns = torch.cartesian_prod(torch.arange(height), torch.arange(width)).T + shift
    return torch.stack([columns / width, rows / height], 1)
