"""Filling a slim network with the most useful channels of a full one."""

from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, nn

# Keeps a channel that is always zero from being divided by.
RIDGE = 1e-6


class Link(NamedTuple):
    """Channels, by the layers that write them and the convolutions that read them."""

    writers: list[str]
    readers: list[str]

    def within(self, part: str) -> "Link":
        return Link(*([f"{part}.{name}" for name in names] for names in self))


@torch.no_grad()
def prune(full: nn.Module, slim: nn.Module, links: list[Link], run: Callable[[], object]) -> None:
    """`run` shows `full` typical inputs. Readers then infer what is dropped from what is kept."""
    moments, state = _moments(full, links, run), full.state_dict()
    for writers, readers in links:
        kernels = [state[f"{name}.weight"].double() for name in readers]
        count = slim.get_parameter(f"{readers[0]}.weight").shape[1]
        kept = _most_useful([moments[name] for name in readers], kernels, count)
        for name, kernel in zip(readers, kernels, strict=True):
            shared = moments[name][kept]
            regression = torch.linalg.solve(shared[:, kept] + RIDGE * torch.eye(count), shared)
            state[f"{name}.weight"] = torch.einsum("oihw,ki->okhw", kernel, regression)
        for key, tensor in state.items():
            if key in writers:  # A parameter of its own is a batch of one map.
                state[key] = tensor[:, kept]
            elif tensor.ndim and key.startswith(tuple(f"{name}." for name in writers)):
                state[key] = tensor[kept]
    slim.load_state_dict(state)


def _moments(full: nn.Module, links: list[Link], run: Callable[[], object]) -> dict[str, Tensor]:
    """The (C, C) mean products of the channels that each reader gets, summed over its calls."""
    moments: dict[str, Tensor] = defaultdict(lambda: torch.tensor(0.0))

    def note(name: str, _: nn.Module, inputs: tuple[Tensor]) -> None:
        cells = inputs[0].movedim(1, -1).flatten(0, 2).double()
        moments[name] = moments[name] + cells.T @ cells / len(cells)

    hooks = [
        full.get_submodule(name).register_forward_pre_hook(partial(note, name))
        for link in links
        for name in link.readers
    ]
    run()
    for hook in hooks:
        hook.remove()
    return moments


def _most_useful(moments: list[Tensor], kernels: list[Tensor], count: int) -> list[int]:
    """Each next channel explains the most of the readers' outputs that the earlier ones do not."""
    left = torch.stack(moments)
    rows = [kernel.movedim(1, -1).flatten(0, 2) for kernel in kernels]
    needs = torch.stack([one.T @ one for one in rows])
    needs /= (needs * left).sum((1, 2), keepdim=True)
    kept: list[int] = []
    for _ in range(count):
        variances = left.diagonal(dim1=1, dim2=2) + RIDGE
        gains = ((needs @ left * left).sum(1) / variances).sum(0)
        gains[kept] = -1
        kept.append(best := int(gains.argmax()))
        left = left - left[:, :, best, None] * left[:, None, best] / variances[:, best, None, None]
    return kept
