"""Muon (Jordan and others, 2024): momentum, made orthogonal, for weight matrices.

PyTorch's own takes no convolution kernels, and works in bfloat16, which many CPUs only emulate.
"""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

MOMENTUM = 0.95
# Five rounds of this odd polynomial take nearly every singular value close to 1.
ROUNDS, POLYNOMIAL = 5, (3.4445, -4.7750, 2.0315)
# The size of a typical AdamW update, so that the two share a learning rate.
UPDATE_RMS = 0.2


class Muon(torch.optim.Optimizer):
    def __init__(self, groups: Iterable[dict[str, Any]], weight_decay: float) -> None:
        super().__init__(groups, {"lr": 0.0, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for weight in group["params"]:
                if weight.grad is None:
                    continue
                gradient, state = weight.grad.flatten(1), self.state[weight]
                momentum = state["momentum"] = gradient.lerp(
                    state.get("momentum", gradient), MOMENTUM
                )
                update = _orthogonal(gradient.lerp(momentum, MOMENTUM)).reshape(weight.shape)
                weight.mul_(1 - group["lr"] * group["weight_decay"])
                weight.sub_(update, alpha=group["lr"] * UPDATE_RMS * max(gradient.shape) ** 0.5)


def _orthogonal(matrix: Tensor) -> Tensor:
    if matrix.shape[0] > matrix.shape[1]:
        return _orthogonal(matrix.T).T
    linear, cubic, quintic = POLYNOMIAL
    matrix = matrix / matrix.norm().clamp(min=1e-7)
    for _ in range(ROUNDS):
        gram = matrix @ matrix.T
        matrix = matrix.addmm(
            gram.addmm(gram, gram, beta=cubic, alpha=quintic), matrix, beta=linear
        )
    return matrix
