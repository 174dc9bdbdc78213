"""The network cut into the graphs of a bundle. Export and the PyTorch backend both run these."""

from torch import Tensor, nn

from utt_deploy.model.network import UnifiedTracker


class NetworkPart(nn.Module):
    """The arguments of `forward` name a graph's inputs, and `outputs` its results."""

    outputs: tuple[str, ...]

    def __init__(self, network: UnifiedTracker) -> None:
        super().__init__()
        self.network = network


class Backbone(NetworkPart):
    outputs = ("features",)

    def forward(self, images: Tensor) -> tuple[Tensor]:
        return (self.network.features(images),)


class TargetEncoder(NetworkPart):
    outputs = ("targets",)

    def forward(self, features: Tensor, boxes: Tensor) -> tuple[Tensor]:
        return (self.network.embed(features, boxes),)


class Decoder(NetworkPart):
    outputs = ("decoded", "proposals")

    def forward(self, features: Tensor, targets: Tensor, boxes: Tensor) -> tuple[Tensor, Tensor]:
        decoded = self.network.decoder(features, targets)
        return decoded, self.network.proposal.propose(features, decoded, boxes)


class Transformer(NetworkPart):
    outputs = ("moved", "presence")

    def forward(self, features: Tensor, targets: Tensor, boxes: Tensor) -> tuple[Tensor, Tensor]:
        steps, states = self.network.transformer(features, targets, boxes)
        return steps[-1], self.network.presence(states[-1]).squeeze(-1).sigmoid()


def split_network(network: UnifiedTracker) -> dict[str, NetworkPart]:
    parts = {
        "backbone": Backbone,
        "target_encoder": TargetEncoder,
        "decoder": Decoder,
        "target_transformer": Transformer,
    }
    return {name: part(network).eval() for name, part in parts.items()}
