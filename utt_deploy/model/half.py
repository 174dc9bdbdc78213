"""fp16 in PyTorch, for the same layers as in an fp16 graph."""

from typing import TypeVar

from torch import nn

# A layer with fewer outputs predicts boxes or scores, and costs next to nothing.
MIN_OUTPUTS = 21

Module = TypeVar("Module", bound=nn.Module)


def to_half(network: Module) -> Module:
    """Its large convolutions and linear layers multiply in fp16. All else stays in fp32."""
    for layer in network.modules():
        if isinstance(layer, nn.Conv2d | nn.Linear) and len(layer.weight) >= MIN_OUTPUTS:
            _narrow(layer)
    return network


def _narrow(layer: nn.Conv2d | nn.Linear) -> None:
    # Other code reads some weights directly, so the layer keeps them and runs on a copy.
    weight = layer.weight.detach().half()
    bias = None if layer.bias is None else layer.bias.detach().half()
    multiply = layer._conv_forward if isinstance(layer, nn.Conv2d) else nn.functional.linear
    layer.forward = lambda input: multiply(input.half(), weight, bias).float()  # type: ignore[method-assign]
