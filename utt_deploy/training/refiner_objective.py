"""The third stage of `utt-nano`: its refiner, which shares no weights with the rest."""

import numpy as np
import torch
from torch import Tensor, nn

from utt_deploy.model.nano import NanoTracker
from utt_deploy.model.refiner import HIDDEN
from utt_deploy.training.batches import CALM_EVERY, Batches
from utt_deploy.training.box_losses import box_loss, overlaps, weighted_mean
from utt_deploy.training.clips import PRESENT_VISIBLE
from utt_deploy.training.close_ups import FRAMES, CloseUp, CloseUpMaker
from utt_deploy.training.nano_objective import mask_loss, presence_loss
from utt_deploy.training.still_clips import StillClips

UNTOLD_SHARE = 0.3


class RefinerBatches(Batches):
    """(clips, frames, ...) arrays of `CloseUp`s, from the data sets of photographs."""

    def _arrays(self, step: int) -> dict[str, np.ndarray]:
        stills = [source.stills for source in self.sources if isinstance(source, StillClips)]
        clips = []
        for index in range(self.recipe.clips):
            rng = np.random.default_rng([self.recipe.seed, step, self.rank, index, FRAMES, 0])
            is_calm = (step + index) % CALM_EVERY == 0
            maker = CloseUpMaker(stills[(step + index) % len(stills)], rng, calm=is_calm)
            clips.append(maker.close_ups())
        return dict(zip(CloseUp._fields, map(np.stack, zip(*clips, strict=True)), strict=True))


class RefinerObjective(nn.Module):
    uses_muon = True

    def __init__(self, network: NanoTracker) -> None:
        super().__init__()
        self.network = network.requires_grad_(False).eval()
        network.refiner.requires_grad_(True).train()
        network.refiner.backbone.stride4.requires_grad_(False).eval()
        self.mask = nn.Conv2d(HIDDEN, 4, 1)

    def forward(self, batch: dict[str, Tensor], *, joint: bool) -> dict[str, Tensor]:
        refiner = self.network.refiner
        first, later = (self.network.normalise(part) for part in _first_and_later(batch["images"]))
        fine, cells = refiner.see(torch.cat([first, later]))
        clips = len(first)
        looks = refiner.look(cells[:clips]).repeat_interleave(FRAMES - 1, 0)
        # Without its look, the refiner has to learn where objects end, which outlasts any pose.
        is_told = torch.rand(len(looks), device=looks.device) > UNTOLD_SHARE
        fit = refiner(fine[clips:], cells[clips:], looks * is_told[:, None, None])

        truth, visible, masks = (
            _first_and_later(batch[name])[1] for name in ("truth", "visible", "masks")
        )
        known = (batch["visible"][:, 0] > PRESENT_VISIBLE).repeat_interleave(FRAMES - 1)
        present = known & (visible > PRESENT_VISIBLE)
        misses = (fit.edges.detach() - truth).abs()
        surprise = (misses / fit.log_errors.exp() + fit.log_errors).mean(1)
        overlap = overlaps(fit.edges.detach(), truth)[0]
        return {
            "boxes": weighted_mean(box_loss(fit.edges, truth), present),
            "errors": 0.05 * weighted_mean(surprise, present),
            "presence": 0.25 * presence_loss(fit.presence, overlap, visible, known & is_told),
            "masks": 1.5 * mask_loss(self.mask(fit.maps), masks, known & (masks[:, 0, 0] >= 0)),
        }


def _first_and_later(clips: Tensor) -> tuple[Tensor, Tensor]:
    return clips[:, 0], clips[:, 1:].flatten(0, 1)
