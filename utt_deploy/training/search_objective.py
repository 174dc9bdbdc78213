"""The second stage of `utt-nano`: its global search, trained on the finished tracker's features."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from utt_deploy.bundle import SAME_IDENTITY
from utt_deploy.model.nano import NanoTracker
from utt_deploy.model.search import Seeds
from utt_deploy.training.batches import CALM_EVERY, Batches, is_mot_step
from utt_deploy.training.box_losses import box_loss, noisy, overlaps, weighted_mean
from utt_deploy.training.clips import (
    ABSENT_VISIBLE,
    FRAMES,
    PRESENT_VISIBLE,
    TEMPLATE_VISIBLE,
    from_other_frame,
)

MIN_FRAMES, MAX_FRAMES = 2, 6
# A search sees views this many crops wide; identities are learnt from this many times the clips.
VIEW_CROPS, IDENTITY_CLIPS = 2, 3
CUT_SHARE, ACTIVE_SHARE = 0.2, 0.5
TEMPERATURE = 0.07


class SearchBatches(Batches):
    """(clips, frames, ...) arrays. Wide clips, which grow longer, alternate with many crops."""

    def _arrays(self, step: int) -> dict[str, np.ndarray]:
        recipe, rules = self.recipe, self.config.views
        frames, count = FRAMES, IDENTITY_CLIPS * recipe.clips
        if not is_mot_step(step):
            frames = MIN_FRAMES + (MAX_FRAMES - MIN_FRAMES + 1) * step // (recipe.steps + 1)
            count = max(2 * recipe.clips // frames, 2)
            side, context = VIEW_CROPS * rules.crop_size, VIEW_CROPS * rules.crop_context
            rules = replace(rules, crop_size=side, crop_context=context)
        clips = []
        for index in range(count):
            rng = np.random.default_rng([recipe.seed, step, self.rank, index, frames])
            source = self.sources[(step // 2 + index) % len(self.sources)]
            is_calm = (step + index) % CALM_EVERY == 0
            clips.append(source.clip(rng, rules, calm=is_calm, frames=frames))
        names = ("images", "truth", "visible")
        return {name: np.stack([getattr(clip, name) for clip in clips]) for name in names}


class SearchObjective(nn.Module):
    uses_muon = True

    def __init__(self, network: NanoTracker) -> None:
        super().__init__()
        self.network = network.requires_grad_(False).eval()
        network.search.requires_grad_(True)

    def forward(self, batch: dict[str, Tensor], *, joint: bool) -> dict[str, Tensor]:
        images, truth, visible = batch["images"], batch["truth"], batch["visible"]
        features = self.network.features(images.flatten(0, 1)).float().contiguous()
        if joint:
            return self._identity_losses(features, truth.flatten(0, 1), visible.flatten(0, 1))
        return self._search_losses(features.unflatten(0, images.shape[:2]), truth, visible)

    def _identity_losses(
        self, features: Tensor, truth: Tensor, visible: Tensor
    ) -> dict[str, Tensor]:
        """Each object against the others in the batch, and what the proposal takes for it."""
        network, (views, objects) = self.network, visible.shape
        looks = network.embed(features, noisy(truth, shift=0.15, growth=0.1))
        decoded = network.decoder(features, from_other_frame(looks[:, :1], 1))
        heat, cell_boxes = (part[:, 0].float() for part in network.proposal(features, decoded))
        is_free = overlaps(cell_boxes[:, :, None], truth[:, None])[0].amax(-1) < 0.15
        decoys = cell_boxes[torch.arange(views), heat.masked_fill(~is_free, -1e4).argmax(1)]
        looks = torch.cat([looks, network.embed(features, decoys[:, None])], 1)
        vectors = network.search.identity(looks).flatten(0, 1)
        clips = torch.arange(views, device=truth.device)[:, None] // FRAMES
        names = (clips * (objects + 1) + torch.arange(objects + 1, device=truth.device)).flatten()
        is_clear = F.pad(visible > TEMPLATE_VISIBLE, (0, 1)).flatten()
        is_gone = F.pad(visible < ABSENT_VISIBLE, (0, 1)).flatten()
        is_same = names[:, None] == names
        is_other = is_clear[:, None] & (~is_same | is_gone)
        is_pair = (is_same & is_clear & is_clear[:, None]).fill_diagonal_(False)
        with torch.autocast(truth.device.type, enabled=False):
            return {"identity": _contrast(vectors @ vectors.T, is_pair, is_other)}

    def _search_losses(self, features: Tensor, truth: Tensor, visible: Tensor) -> dict[str, Tensor]:
        """The first and last objects of frame 0 are looked for in the other frames."""
        network, search = self.network, self.network.search
        truth, visible = truth[:, :, [0, -1]], visible[:, :, [0, -1]]
        templates = network.embed(features[:, 0], truth[:, 0]).flatten(0, 1)[:, None]
        known = (visible[:, 0] > TEMPLATE_VISIBLE).flatten()[:, None]
        is_cut = torch.rand_like(visible[..., :1]) < CUT_SHARE
        features = torch.where(is_cut[..., None, None], features.roll(1, 0), features)
        shown = (visible * ~is_cut).transpose(0, 1).flatten(1)[..., None]
        places = truth.transpose(0, 1).flatten(1, 2)[:, :, None]
        context = features.new_zeros(len(templates), 1, search.sizes.width)
        wanted, losses = search.identity(templates), []
        for frame in range(1, len(places)):
            maps, target = features[:, frame].repeat_interleave(2, 0), places[frame]
            # The active tracker has kept up with its target, or the target has jumped.
            has_jumped, is_active = torch.rand(2, *target.shape[:2], 1, device=target.device)
            carried = torch.where(has_jumped < 0.5, places[frame - 1], target)
            carried = noisy(carried, shift=0.45, growth=0.2) * (is_active < ACTIVE_SHARE)
            correlated, seeds = network.scan(maps, templates, carried)
            seeds = seeds and Seeds(*(part.float() for part in seeds))
            steps, logits, contexts = search(correlated, seeds, carried, context)
            present = known & (shown[frame] > PRESENT_VISIBLE)
            is_sure = present | (known & (shown[frame] < ABSENT_VISIBLE))
            parts = _ensemble_losses(steps, logits, target, present, is_sure)
            overlap = overlaps(steps[-1].detach(), target)[0]
            cosines = (search.identity(network.embed(maps, steps[-1].detach())) * wanted).sum(-1)
            is_other = is_sure & ((overlap < 0.1) | ~present)
            losses.append([*parts, _contrast(cosines, present & (overlap > 0.6), is_other)])
            context = contexts[torch.arange(len(contexts)), overlap.argmax(1)][:, None]
        means = (torch.stack(part).mean() for part in zip(*losses, strict=True))
        return dict(zip(("search boxes", "class", "candidates"), means, strict=True))


def _ensemble_losses(
    steps: list[Tensor], logits: list[Tensor], target: Tensor, present: Tensor, is_sure: Tensor
) -> tuple[Tensor, Tensor]:
    """The nearest tracker has to reach the target, and so has any other that is already on it."""
    found = torch.stack(steps)
    errors, overlap = box_loss(found, target), overlaps(found.detach(), target)[0]
    is_owner = (errors == errors.amin(-1, keepdim=True)) | (overlap > 0.3)
    on_target = ((overlap - 0.2) / 0.4).clamp(0, 1) * present
    mistakes = F.binary_cross_entropy_with_logits(torch.stack(logits), on_target, reduction="none")
    return (
        weighted_mean(errors, is_owner & present),
        5 * weighted_mean(mistakes, is_sure.expand_as(mistakes)),
    )


def _contrast(cosines: Tensor, is_same: Tensor, is_other: Tensor) -> Tensor:
    """In each row the same object has to beat all others, with SAME_IDENTITY between them."""
    logits = (cosines - SAME_IDENTITY) / TEMPERATURE
    others = logits.masked_fill(~is_other, -1e4).logsumexp(1, keepdim=True)
    ranked = weighted_mean(F.softplus(others - logits) + 0.3 * F.softplus(-logits), is_same)
    return ranked + 0.3 * weighted_mean(F.softplus(others[:, 0]), is_other.any(1))
