"""The target decoder, which adapts a target to the current map."""

from torch import Tensor, nn

from utt_deploy.model.config import ModelConfig
from utt_deploy.model.layers import Attention, feed_forward


class DecoderLayer(nn.Module):
    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.self_attn = Attention(config.width, config.heads)
        self.cross_attn = Attention(config.width, config.heads)
        self.ffn = feed_forward(config.width, config.ffn_width)
        self.norm1, self.norm2, self.norm3 = (nn.LayerNorm(config.width) for _ in range(3))

    def forward(
        self, targets: Tensor, keys: Tensor, cells: Tensor, logit_bias: Tensor | None
    ) -> Tensor:
        """(V, N, T, C) targets attend to their own tokens, then to (V, cells, C)."""
        attend = self.self_attn.alone if targets.shape[2] == 1 else self.self_attn
        targets = self.norm1(targets + attend(targets.flatten(0, 1)).view_as(targets))
        seen = self.cross_attn.over_map(targets.flatten(1, 2), keys, cells, logit_bias)
        targets = self.norm2(targets + seen.view_as(targets))
        return self.norm3(targets + self.ffn(targets))


class TargetDecoder(nn.Module):
    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.layers = nn.ModuleList(DecoderLayer(config) for _ in range(config.decoder_layers))
        self.norm = nn.LayerNorm(config.width)

    def forward(
        self,
        features: Tensor,
        targets: Tensor,
        codes: Tensor | None = None,
        logit_bias: Tensor | None = None,
    ) -> Tensor:
        cells = features.flatten(1, 2)
        keys = cells if codes is None else cells + codes.flatten(1, 2)
        for layer in self.layers:
            targets = layer(targets, keys, cells, logit_bias)
        return self.norm(targets)
