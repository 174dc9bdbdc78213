"""The last stage of `utt-nano`: a slim backbone and refiner learn to give what full ones give."""

from collections.abc import Iterable

import numpy as np
from torch import Tensor, nn
from torch.nn import functional as F

from utt_deploy.model.nano import NanoTracker
from utt_deploy.model.refiner import Refined
from utt_deploy.training.batches import Batches
from utt_deploy.training.box_losses import weighted_mean
from utt_deploy.training.close_ups import FRAMES
from utt_deploy.training.pruning import Link, prune
from utt_deploy.training.refiner_objective import RefinerBatches

BACKBONE_LINKS = [
    Link(["stride4.0"], ["stride4.1.0"]),
    Link(["stride8.0"], ["stride8.1.0"]),
    Link(["stride8.1", "stride16.0.0"], ["stride16.0.1.0", "from_fine.0"]),
    Link(["stride16.0.1", "stride16.0.2"], ["stride16.0.3.0"]),
    *(Link([f"stride16.{i}.0", f"stride16.{i}.1"], [f"stride16.{i}.2.0"]) for i in range(1, 5)),
    Link(["stride16.5.1"], ["stride16.5.2.0"]),
]
HEAD_LINKS = [
    Link(["detail", "matched", "places"], ["near.0"]),
    Link(["near", "far.2"], ["far.0.0", "joined.0", "judge.0.0"]),
    Link(["far.0"], ["far.1.0"]),
    Link(["far.1"], ["far.2.0"]),
    Link(["joined"], ["votes"]),
]
LINKS = [
    *(link.within(part) for part in ("backbone", "refiner.backbone") for link in BACKBONE_LINKS),
    *(link.within("refiner") for link in HEAD_LINKS),
]


class SlimBatches(RefinerBatches):
    """The tracker's views and the refiner's patches. They need no labels."""

    def _arrays(self, step: int) -> dict[str, np.ndarray]:
        views, patches = Batches._arrays(self, step), super()._arrays(step)
        return {"views": views["images"], "patches": np.concatenate(patches["images"])}


class SlimObjective(nn.Module):
    """`network` starts as a pruned `full`, with the channels that matter most in these batches."""

    uses_muon = True

    def __init__(
        self, network: NanoTracker, full: NanoTracker, batches: Iterable[dict[str, Tensor]]
    ) -> None:
        super().__init__()
        self.full = full.requires_grad_(False).eval()
        prune(full, network, LINKS, lambda: [_outputs(full, batch) for batch in batches])
        self.network = network.requires_grad_(False).eval()
        # The norms keep their statistics: those of a batch would be noise in what is copied.
        for part in network.backbone, network.refiner:
            part.requires_grad_(True)

    def forward(self, batch: dict[str, Tensor], *, joint: bool) -> dict[str, Tensor]:
        features, cells, fit = _outputs(self.network, batch)
        full_features, full_cells, full_fit = _outputs(self.full, batch)
        # A tracker takes only the fits that are sure.
        sureness = (0.1 + full_fit.presence.sigmoid()[:, None]) / (0.03 + full_fit.log_errors.exp())
        return {
            "features": 10 * F.mse_loss(features, full_features) / full_features.var(),
            "cells": F.mse_loss(cells, full_cells),
            "edges": 10 * weighted_mean((fit.edges - full_fit.edges).abs(), sureness),
            "errors": 0.5 * F.l1_loss(fit.log_errors, full_fit.log_errors),
            "presence": 0.1 * F.smooth_l1_loss(fit.presence, full_fit.presence),
        }


def _outputs(network: NanoTracker, batch: dict[str, Tensor]) -> tuple[Tensor, Tensor, Refined]:
    """Each patch is fitted with the look of its clip's first."""
    refiner = network.refiner
    fine, cells = refiner.see(network.normalise(batch["patches"]))
    looks = refiner.look(cells[::FRAMES]).repeat_interleave(FRAMES, 0)
    return network.features(batch["views"]).float(), cells, refiner(fine, cells, looks)
