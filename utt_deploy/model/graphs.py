"""A network cut into the graphs of a bundle. Export and the PyTorch backend both run these."""

import inspect
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor, nn

from utt_deploy.bundle import CROPPER, REFINER
from utt_deploy.model.cropper import crop
from utt_deploy.model.nano import NanoTracker
from utt_deploy.model.network import UnifiedTracker
from utt_deploy.model.paper import PaperTracker

Network = TypeVar("Network", bound=UnifiedTracker)


class NetworkPart(nn.Module, Generic[Network]):
    """The arguments of `forward` name a graph's inputs, and `outputs` its results."""

    outputs: tuple[str, ...]

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network

    @property
    def inputs(self) -> list[str]:
        return list(inspect.signature(self.forward).parameters)


class TargetEncoder(NetworkPart[UnifiedTracker]):
    outputs = ("targets",)

    def forward(self, features: Tensor, boxes: Tensor) -> tuple[Tensor]:
        return (self.network.embed(features, boxes),)


class Cropper(NetworkPart[UnifiedTracker]):
    outputs = ("images",)

    def forward(self, frame: Tensor, rows: Tensor, columns: Tensor) -> tuple[Tensor]:
        return (crop(frame, rows, columns, self.network.config.views.padding_value),)


def _without_padding(boxes: Tensor) -> Tensor:
    """A bias for attention that hides the targets whose boxes are all zeros."""
    return (boxes.abs().amax(-1) == 0).float()[:, None, None] * -1e4


class NanoBackbone(NetworkPart[NanoTracker]):
    outputs = ("features",)

    def forward(self, images: Tensor) -> tuple[Tensor]:
        return (self.network.features(images),)


class NanoDecoder(NetworkPart[NanoTracker]):
    outputs = ("decoded", "proposals")

    def forward(self, features: Tensor, targets: Tensor, boxes: Tensor) -> tuple[Tensor, Tensor]:
        decoded = self.network.decoder(features, targets)
        return decoded, self.network.proposal.propose(features, decoded, boxes)


class NanoTransformer(NetworkPart[NanoTracker]):
    outputs = ("moved", "presence")

    def forward(self, features: Tensor, targets: Tensor, boxes: Tensor) -> tuple[Tensor, Tensor]:
        steps, states = self.network.transformer(features, targets, boxes, _without_padding(boxes))
        return steps[-1], self.network.presence(states[-1]).squeeze(-1).sigmoid()


class NanoSearch(NetworkPart[NanoTracker]):
    outputs = ("candidates", "confidence", "contexts", "candidate_identities")

    def forward(
        self, features: Tensor, targets: Tensor, boxes: Tensor, context: Tensor
    ) -> tuple[Tensor, ...]:
        network, search = self.network, self.network.search
        steps, logits, contexts = search(*network.scan(features, targets, boxes), boxes, context)
        identities = search.identity(torch.cat([targets, network.embed(features, steps[-1])], 1))
        cosines = (identities[:, :1] * identities[:, 1:]).sum(-1)
        return steps[-1], logits[-1].sigmoid() * cosines, contexts, identities[:, 1:]


class NanoIdentifier(NetworkPart[NanoTracker]):
    outputs = ("identities",)

    def forward(self, targets: Tensor) -> tuple[Tensor]:
        return (self.network.search.identity(targets),)


class NanoRefiner(NetworkPart[NanoTracker]):
    outputs = ("edges", "edge_errors", "fit_presence", "patch_looks")

    def forward(self, patches: Tensor, looks: Tensor) -> tuple[Tensor, ...]:
        refiner = self.network.refiner
        fine, cells = refiner.see(self.network.normalise(patches))
        fit = refiner(fine, cells, looks)
        return fit.edges, fit.log_errors.exp(), fit.presence.sigmoid(), refiner.look(cells)


class PaperBackbone(NetworkPart[PaperTracker]):
    outputs: tuple[str, ...] = ("features", "stride8", "stride16")

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        return self.network.features(images)


class SwinBackbone(PaperBackbone):
    outputs = (*PaperBackbone.outputs, "trunk")


class PaperDecoder(NetworkPart[PaperTracker]):
    outputs = ("decoded", "proposals")

    def forward(self, features: Tensor, targets: Tensor, padding: Tensor) -> tuple[Tensor, Tensor]:
        decoded = self.network.decode(features, targets, padding)
        return decoded, self.network.proposal.propose(features, decoded, *padding.shape[1:])


class PaperTransformer(NetworkPart[PaperTracker]):
    outputs = ("moved",)

    def forward(self, features: Tensor, targets: Tensor, boxes: Tensor) -> tuple[Tensor]:
        steps, _ = self.network.transformer(features, targets, boxes, _without_padding(boxes))
        return (steps[-1],)


class DeepBackbone(NetworkPart[PaperTracker]):
    outputs = ("stride32",)

    def forward(self, stride16: Tensor) -> tuple[Tensor]:
        return (self.network.backbone.deep(stride16),)


class DeepSwin(NetworkPart[PaperTracker]):
    outputs = ("stride32",)

    def forward(self, trunk: Tensor) -> tuple[Tensor]:
        return (self.network.backbone.deep(trunk),)


class Detector(NetworkPart[PaperTracker]):
    outputs = ("logits", "detected")

    def forward(self, stride8: Tensor, stride16: Tensor, stride32: Tensor) -> tuple[Tensor, Tensor]:
        head = self.network.detector
        *_, (queries, boxes) = head([stride8, stride16, stride32])
        return head.class_head[-1](queries), boxes


class DetectionEncoder(NetworkPart[PaperTracker]):
    outputs = ("targets",)

    def forward(
        self, stride8: Tensor, stride16: Tensor, stride32: Tensor, boxes: Tensor
    ) -> tuple[Tensor]:
        return (self.network.embed_detections([stride8, stride16, stride32], boxes),)


# Each part follows those that it takes input from.
NANO_PARTS = {
    "backbone": NanoBackbone,
    "target_encoder": TargetEncoder,
    "decoder": NanoDecoder,
    "target_transformer": NanoTransformer,
}
SEARCH_PARTS: dict[str, Any] = {"global_search": NanoSearch, "identifier": NanoIdentifier}
PAPER_PARTS = {
    "backbone": PaperBackbone,
    "target_encoder": TargetEncoder,
    "decoder": PaperDecoder,
    "target_transformer": PaperTransformer,
    "deep_backbone": DeepBackbone,
    "detector": Detector,
    "detection_encoder": DetectionEncoder,
}
PARTS: dict[str, dict[str, Any]] = {
    "mobilenet": NANO_PARTS,
    "resnet50": PAPER_PARTS,
    "swin": PAPER_PARTS | {"backbone": SwinBackbone, "deep_backbone": DeepSwin},
}


def split_network(network: UnifiedTracker) -> dict[str, NetworkPart]:
    parts = PARTS[network.config.backbone] | (SEARCH_PARTS if network.config.search else {})
    parts |= {REFINER: NanoRefiner} if network.config.refiner else {}
    return {name: part(network).eval() for name, part in (parts | {CROPPER: Cropper}).items()}
