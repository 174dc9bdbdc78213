"""Building blocks that several parts of the network share."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F


def conv_norm(
    inputs: int,
    outputs: int,
    kernel: int = 1,
    *,
    stride: int = 1,
    groups: int = 1,
    relu: bool = True,
    bias: bool = False,
) -> nn.Sequential:
    conv = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=bias)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs), nn.ReLU(True) if relu else nn.Identity())


def feed_forward(width: int, hidden: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(width, hidden), nn.ReLU(), nn.Linear(hidden, width))


class Attention(nn.Module):
    """Multi-head attention with the parameters of `nn.MultiheadAttention`."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads, self.head_width = heads, width // heads
        self.in_proj_weight = nn.Parameter(nn.init.xavier_uniform_(torch.empty(3 * width, width)))
        self.in_proj_bias = nn.Parameter(torch.zeros(3 * width))
        self.out_proj = nn.Linear(width, width)
        # Start as the identity, so that targets keep their likeness to the map.
        nn.init.zeros_(self.out_proj.weight)
        nn.init.zeros_(self.out_proj.bias)

    def forward(self, tokens: Tensor, logit_bias: Tensor | None = None) -> Tensor:
        """Self-attention within each row of (B, L, C) tokens."""
        packed = F.linear(tokens, self.in_proj_weight, self.in_proj_bias)
        query, key, value = packed.unflatten(-1, (-1, self.head_width)).transpose(1, 2).chunk(3, 1)
        weights = self._softmax(query @ key.transpose(-1, -2), logit_bias)
        return self.out_proj((weights @ value).transpose(1, 2).flatten(2))

    def over_map(
        self, tokens: Tensor, keys: Tensor, values: Tensor, logit_bias: Tensor | None = None
    ) -> Tensor:
        """Cross-attention from a few (B, L, C) tokens to many (B, cells, C) keys and values.

        The key and value projections are applied on the tokens' side, where there is less to
        project. The key bias shifts a whole row of logits, so the softmax drops it.
        """
        query_weight, key_weight, value_weight = self.in_proj_weight.chunk(3)
        query_bias, _, value_bias = self.in_proj_bias.chunk(3)
        by_head = (self.heads, self.head_width)
        query = F.linear(tokens, query_weight, query_bias).unflatten(-1, by_head).transpose(1, 2)
        query = (query @ key_weight.unflatten(0, by_head)).flatten(1, 2)
        mixed = self._softmax(query @ keys.transpose(1, 2), logit_bias) @ values
        mixed = mixed.unflatten(1, (self.heads, -1))
        mixed = mixed @ value_weight.unflatten(0, by_head).transpose(1, 2)
        return self.out_proj(mixed.transpose(1, 2).flatten(2) + value_bias)

    def _softmax(self, products: Tensor, logit_bias: Tensor | None) -> Tensor:
        logits = products * self.head_width**-0.5
        return (logits if logit_bias is None else logits + logit_bias).softmax(-1)


class TokenCorrelation(nn.Module):
    """Correlation attention for a target of several tokens.

    Each cell is described by its cosine with every token, by the paper's (f . S) S for the whole
    target, and by itself.
    """

    def __init__(self, width: int, tokens: int, outputs: int) -> None:
        super().__init__()
        self.width = width
        self.from_cosines = nn.Linear(tokens, outputs)
        self.from_cells = nn.Linear(width, 2 * outputs, bias=False)

    def forward(self, summary: Tensor, tokens: Tensor, cells: Tensor) -> Tensor:
        """(..., C) summary, (..., T, C) tokens and (..., cells, C) give (..., cells, outputs)."""
        cells = F.layer_norm(cells, (self.width,))
        # Normalised vectors have length sqrt(C); the 4 lifts cosines to the scale of the cells.
        probes = torch.cat([tokens, summary.unsqueeze(-2)], -2) * (4 / self.width)
        cosines, gate = (cells @ probes.transpose(-1, -2)).split(tokens.shape[-2], -1)
        gated, plain = self.from_cells(cells).chunk(2, -1)
        return self.from_cosines(cosines) + gate * gated + plain
