"""Which weights learn how, and how fast."""

from collections import defaultdict

import torch
from torch import nn

from utt_deploy.training.muon import Muon
from utt_deploy.training.pretrained import is_pretrained
from utt_deploy.training.recipe import PRETRAINED_SHARE

WEIGHT_DECAY = 0.05
# Narrower matrices are output layers or depthwise kernels, whose rows should not be orthogonal.
MUON_MIN_SIDE = 26


def build_optimisers(objective: nn.Module, *, muon: bool) -> list[torch.optim.Optimizer]:
    """AdamW, and if asked Muon for the hidden matrices. Each group has its `share` of the rate."""
    adam, orthogonal = defaultdict(list), defaultdict(list)
    for name, weight in objective.named_parameters():
        share = PRETRAINED_SHARE if is_pretrained(name.removeprefix("network.")) else 1.0
        if not weight.requires_grad:
            continue
        if muon and min(len(weight), weight[0].numel()) >= MUON_MIN_SIDE:
            orthogonal[share].append(weight)
        else:
            adam[share, WEIGHT_DECAY * (weight.ndim > 1)].append(weight)
    groups = [
        {"params": weights, "share": share, "weight_decay": decay}
        for (share, decay), weights in adam.items()
    ]
    optimisers: list[torch.optim.Optimizer] = [
        torch.optim.AdamW(groups, betas=(0.9, 0.99), foreach=True)
    ]
    if orthogonal:
        groups = [{"params": weights, "share": share} for share, weights in orthogonal.items()]
        optimisers.append(Muon(groups, WEIGHT_DECAY))
    return optimisers
