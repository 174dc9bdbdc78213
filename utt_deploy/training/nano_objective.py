"""The objective of `utt-nano`: every view of a clip is searched for what the others show."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from utt_deploy.model.nano import NanoTracker
from utt_deploy.model.pooling import pool_boxes
from utt_deploy.training.box_losses import box_loss, noisy, overlaps, weighted_mean
from utt_deploy.training.clips import (
    ABSENT_VISIBLE,
    MASK_STRIDE,
    PRESENT_VISIBLE,
    TEMPLATE_VISIBLE,
    from_other_frame,
)


class NanoObjective(nn.Module):
    """The network, and two heads that predict the target's mask and are only used in training."""

    uses_muon = True

    def __init__(self, network: NanoTracker) -> None:
        super().__init__()
        self.network = network
        self.map_mask = nn.Conv2d(network.proposal.output.in_channels, 4, 1)
        # One value for each quarter of a cell, which makes the cells tell where the edge is.
        self.grid_mask = nn.Conv2d(self._condensers()[0].in_channels, 4, 1)

    def forward(self, batch: dict[str, Tensor], *, joint: bool) -> dict[str, Tensor]:
        """Losses for a batch of `Clip`s.

        With `joint` (a MOT batch) the targets of a view attend to each other; without (a SOT
        batch) each is alone.
        """
        network = self.network
        truth, visible, masks = batch["truth"], batch["visible"], batch["masks"]
        features = network.features(batch["images"]).float()
        targets, known = self._templates(features, truth, visible)
        decoded = network.decoder(features, targets[:, :1])
        with _inputs_of([network.proposal.output]) as tower:
            heat, cell_boxes = (part[:, 0].float() for part in network.proposal(features, decoded))
        cell_centres = network.proposal.cell_centres(features)
        losses = _proposal_losses(
            heat, cell_boxes, cell_centres, truth[:, 0], visible[:, 0], known[:, 0]
        )
        outlined = known & (masks[:, 0, 0] >= 0)
        losses["masks"] = 8 * mask_loss(self.map_mask(tower[0]), masks[..., 0], outlined[:, 0])

        proposals = noisy(truth, shift=0.45, growth=0.2)
        if not joint:
            # The lead starts from its own proposal. A second try starts on a rival or on the best
            # wrong peak, where it should be reported missing.
            views = torch.arange(len(heat))
            away = overlaps(cell_boxes, truth[:, :1])[0] < 0.1
            decoy = cell_boxes[views, heat.masked_fill(~away, -1e4).argmax(1)]
            decoy = torch.where(torch.rand_like(heat[:, :1]) < 0.6, decoy, proposals[:, 1])
            own = noisy(cell_boxes[views, heat.argmax(1)], shift=0.15, growth=0.12)
            proposals = torch.stack([own, decoy, proposals[:, 2]], 1).detach()
            targets = torch.cat([decoded, decoded, targets[:, 2:]], 1)
            truth, visible, known, outlined = (
                part[:, [0, 0, 2]] for part in (truth, visible, known, outlined)
            )
            masks = masks[..., [0, 0, 2]]
        apart = None if joint else (torch.eye(truth.shape[1], device=truth.device) - 1) * 1e4
        with _inputs_of(self._condensers()) as grids:
            boxes, states = network.transformer(features, targets, proposals, apart)

        present = visible > PRESENT_VISIBLE
        in_reach = known & present & (overlaps(proposals, truth)[0] > 0.12)
        losses["boxes"] = weighted_mean(box_loss(torch.stack(boxes), truth).sum(0), in_reach)
        for grid, start in zip(grids, [proposals, *boxes[:-1]], strict=True):
            pooled = self._pool_masks(masks, start.detach())
            losses["masks"] += mask_loss(self.grid_mask(grid), pooled, outlined.flatten())
        overlap = overlaps(boxes[-1].detach(), truth)[0]
        logits = network.presence(states[-1]).squeeze(-1)
        losses["presence"] = presence_loss(logits, overlap, visible, known)
        return losses

    def _templates(self, features: Tensor, truth: Tensor, visible: Tensor) -> tuple[Tensor, Tensor]:
        """Each view's targets as the tracker holds them, and whether they were ever seen clearly.

        They mix an exact first template from one other frame with a drifted one from another.
        """
        drifted = noisy(truth, shift=0.15, growth=0.1)
        exact, recent = self.network.embed(features, torch.cat([truth, drifted], 1)).chunk(2, 1)
        clear = visible > TEMPLATE_VISIBLE
        share = (torch.rand_like(visible) * 1.2 - 0.4).clamp(min=0) * from_other_frame(clear, 2)
        share = torch.where(from_other_frame(clear, 1), share, 1.0)[..., None, None]
        second = torch.where(share < 1, from_other_frame(recent, 2), from_other_frame(exact, 2))
        targets = torch.lerp(from_other_frame(exact, 1).float(), second.float(), share)
        return targets, from_other_frame(clear, 1) | from_other_frame(clear, 2)

    def _condensers(self) -> list[nn.Conv2d]:
        parts = self.network.transformer.named_modules()
        return [part for name, part in parts if name.endswith("condense")]

    def _pool_masks(self, masks: Tensor, xyxy: Tensor) -> Tensor:
        """Each target's mask, over the region that an iteration pools for it."""
        config = self.network.config
        side = 2 * config.pool_grid
        cells = pool_boxes(
            masks.permute(0, 3, 1, 2).flatten(0, 1)[..., None],
            xyxy.flatten(0, 1)[:, None],
            stride=MASK_STRIDE,
            grid=side,
            samples=1,
            context=config.pool_context,
        )
        return cells.view(-1, side, side)


@contextmanager
def _inputs_of(layers: list[nn.Conv2d]) -> Iterator[list[Tensor]]:
    """Collects what these layers are given, in the order in which they run."""
    seen: list[Tensor] = []
    hooks = [
        layer.register_forward_pre_hook(lambda _, given: seen.extend(given)) for layer in layers
    ]
    yield seen
    for hook in hooks:
        hook.remove()


def presence_loss(logits: Tensor, overlap: Tensor, visible: Tensor, known: Tensor) -> Tensor:
    """A box should score as well as it overlaps a target that shows."""
    present = visible > PRESENT_VISIBLE
    on_target = ((overlap - 0.2) / 0.4).clamp(0, 1) * present
    errors = F.binary_cross_entropy_with_logits(logits, on_target, reduction="none")
    return weighted_mean(errors, known & (present | (visible < ABSENT_VISIBLE)))


def mask_loss(quarters: Tensor, masks: Tensor, outlined: Tensor) -> Tensor:
    # Most cells are background, so the logits start low.
    logits = F.pixel_shuffle(quarters, 2)[:, 0] - 2
    errors = F.binary_cross_entropy_with_logits(logits, masks.clamp(0, 1), reduction="none")
    return weighted_mean(errors.mean((1, 2)), outlined)


def _proposal_losses(
    heat: Tensor, boxes: Tensor, cell_centres: Tensor, truth: Tensor, visible: Tensor, known: Tensor
) -> dict[str, Tensor]:
    start, end = truth.unsqueeze(1).split(2, -1)
    spread = ((end - start) / 7).clamp(4, 8)
    bump = (((cell_centres - (start + end) / 2) / spread).square().sum(-1) / -2).exp()
    present = visible > PRESENT_VISIBLE
    bump = bump / bump.amax(1, keepdim=True).clamp(min=1e-6) * present.unsqueeze(1)
    # Quality focal loss: cells that are already right count for little.
    errors = F.binary_cross_entropy_with_logits(heat, bump, reduction="none")
    focal = (errors * (heat.sigmoid() - bump).square()).sum(1)
    weights = bump * (bump > 0.1) * known.unsqueeze(1)
    return {
        "heat": 1.5 * weighted_mean(focal, known & (present | (visible < ABSENT_VISIBLE))),
        "proposal": weighted_mean(box_loss(boxes, truth.unsqueeze(1)), weights),
    }
