"""Building blocks that several parts of the network share."""

from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F

QUERY, KEY, VALUE = range(3)


class WideDepthwise(nn.Conv2d):
    """Stays in fp32 under mixed precision on a CPU, whose bf16 backward pass is far slower."""

    def forward(self, input: Tensor) -> Tensor:
        if not torch.is_autocast_enabled("cpu"):
            return super().forward(input)
        with torch.autocast("cpu", enabled=False):
            return super().forward(input.float()).to(input.dtype)


class ConvNorm(nn.Sequential):
    """While it is frozen in training, its normalisation is folded away, which is much faster."""

    def forward(self, input: Tensor) -> Tensor:
        conv, _, activation = cast(Any, self)
        if self.training or conv.weight.requires_grad or not torch.is_autocast_enabled("cpu"):
            return super().forward(input)
        layout = conv.stride, conv.padding, conv.dilation, conv.groups
        return activation(F.conv2d(input, *folded_norm(self), *layout))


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
    kind = WideDepthwise if groups > 1 and kernel > 3 else nn.Conv2d
    conv = kind(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=bias)
    return ConvNorm(conv, nn.BatchNorm2d(outputs), nn.ReLU(True) if relu else nn.Identity())


def folded_norm(layer: nn.Module) -> tuple[Tensor, Tensor]:
    """The kernel and bias of one convolution that equals a `conv_norm` with fixed statistics."""
    conv, norm = (cast(Any, layer.get_submodule(index)) for index in "01")
    gain = norm.weight * (norm.running_var + norm.eps).rsqrt()
    shift = -norm.running_mean if conv.bias is None else conv.bias - norm.running_mean
    return conv.weight * gain.view(-1, 1, 1, 1), norm.bias + gain * shift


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

    def forward(
        self, tokens: Tensor, logit_bias: Tensor | None = None, values: Tensor | None = None
    ) -> Tensor:
        """Self-attention within each row of (B, L, C) tokens, which are the default `values`."""
        if values is None:
            packed = F.linear(tokens, self.in_proj_weight, self.in_proj_bias)
        else:
            roles = (tokens, QUERY), (tokens, KEY), (values, VALUE)
            packed = torch.cat([self._project(*role) for role in roles], -1)
        query, key, value = packed.unflatten(-1, (-1, self.head_width)).transpose(1, 2).chunk(3, 1)
        weights = self._softmax(query @ key.transpose(-1, -2), logit_bias)
        return self.out_proj((weights @ value).transpose(1, 2).flatten(2))

    def alone(self, tokens: Tensor) -> Tensor:
        """Self-attention in rows of one token, where the only weight is 1."""
        return self.out_proj(self._project(tokens, VALUE))

    def over_map(
        self, tokens: Tensor, keys: Tensor, values: Tensor, logit_bias: Tensor | None = None
    ) -> Tensor:
        """Cross-attention from a few (B, L, C) tokens to many (B, cells, C) keys and values.

        The key and value projections are applied on the tokens' side, where there is less to
        project. The key bias shifts a whole row of logits, so the softmax drops it.
        """
        (key_weight, _), (value_weight, value_bias) = self._weights(KEY), self._weights(VALUE)
        by_head = (self.heads, self.head_width)
        query = self._project(tokens, QUERY).unflatten(-1, by_head).transpose(1, 2)
        query = (query @ key_weight.unflatten(0, by_head)).flatten(1, 2)
        mixed = self._softmax(query @ keys.transpose(1, 2), logit_bias) @ values
        mixed = mixed.unflatten(1, (self.heads, -1))
        mixed = mixed @ value_weight.unflatten(0, by_head).transpose(1, 2)
        return self.out_proj(mixed.transpose(1, 2).flatten(2) + value_bias)

    def _project(self, tokens: Tensor, role: int) -> Tensor:
        return F.linear(tokens, *self._weights(role))

    def _weights(self, role: int) -> tuple[Tensor, Tensor]:
        width = self.out_proj.in_features
        rows = slice(role * width, (role + 1) * width)
        return self.in_proj_weight[rows], self.in_proj_bias[rows]

    def _softmax(self, products: Tensor, logit_bias: Tensor | None) -> Tensor:
        logits = products * self.head_width**-0.5
        return (logits if logit_bias is None else logits + logit_bias).softmax(-1)
