"""The unified objective on a batch of clips: every frame is searched for what the others show."""

import torch
from torch import Tensor
from torch.nn import functional as F

from utt_deploy.model.network import UnifiedTracker
from utt_deploy.model.transformer import apply_deltas
from utt_deploy.training.scenes import FRAMES

# Shares of an object that must show for it to be a template, to be found, or to count as gone.
TEMPLATE_VISIBLE, PRESENT_VISIBLE, ABSENT_VISIBLE = 0.6, 0.35, 0.15


def tracking_losses(
    model: UnifiedTracker, images: Tensor, truth: Tensor, visible: Tensor, *, joint: bool
) -> dict[str, Tensor]:
    """Losses for (V, S, S, 3) images, (V, objects, 4) boxes and (V, objects) visible shares.

    Views come in clips of FRAMES. With `joint` (a MOT batch) the targets of a view attend to each
    other; without (a SOT batch) each is alone.
    """
    features = model.features(images)
    targets, known = _templates(model, features, truth, visible)
    decoded = model.decoder(features, targets[:, :1])
    heat, cell_boxes = (part[:, 0] for part in model.proposal(features, decoded))
    cell_centres = model.proposal.cell_centres(features)
    losses = _proposal_losses(
        heat, cell_boxes, cell_centres, truth[:, 0], visible[:, 0], known[:, 0]
    )

    proposals = _noisy(truth, shift=0.45, growth=0.18)
    if not joint:
        # The lead starts from its own proposal. A second try starts on a rival or on the best
        # wrong peak, where it should be reported missing.
        views = torch.arange(len(heat))
        away = _overlaps(cell_boxes, truth[:, :1])[0] < 0.1
        decoy = cell_boxes[views, heat.masked_fill(~away, -1e4).argmax(1)]
        decoy = torch.where(torch.rand(len(heat), 1) < 0.6, decoy, proposals[:, 1])
        own = _noisy(cell_boxes[views, heat.argmax(1)], shift=0.15, growth=0.12)
        proposals = torch.stack([own, decoy, proposals[:, 2]], 1).detach()
        targets = torch.cat([decoded, decoded, targets[:, 2:]], 1)
        truth, visible, known = (part[:, [0, 0, 2]] for part in (truth, visible, known))
    apart = None if joint else (torch.eye(truth.shape[1]) - 1) * 1e4
    boxes, states = model.transformer(features, targets, proposals, apart)

    present = visible > PRESENT_VISIBLE
    in_reach = known & present & (_overlaps(proposals, truth)[0] > 0.12)
    losses["boxes"] = torch.stack([_mean(_box_loss(box, truth), in_reach) for box in boxes]).sum()
    overlap = _overlaps(boxes[-1].detach(), truth)[0]
    on_target = ((overlap - 0.2) / 0.4).clamp(0, 1) * present
    logits = model.presence(states[-1]).squeeze(-1)
    errors = F.binary_cross_entropy_with_logits(logits, on_target, reduction="none")
    losses["presence"] = _mean(errors, known & (present | (visible < ABSENT_VISIBLE)))
    return losses


def _templates(
    model: UnifiedTracker, features: Tensor, truth: Tensor, visible: Tensor
) -> tuple[Tensor, Tensor]:
    """Each view's targets as the tracker holds them, and whether they were ever seen clearly.

    They mix an exact first template from one other frame with a drifted one from another.
    """

    def from_frame(values: Tensor, offset: int) -> Tensor:
        return values.unflatten(0, (-1, FRAMES)).roll(offset, 1).flatten(0, 1)

    drifted = _noisy(truth, shift=0.15, growth=0.1)
    exact, recent = model.embed(features, torch.cat([truth, drifted], 1)).chunk(2, 1)
    clear = visible > TEMPLATE_VISIBLE
    share = (torch.rand_like(visible) * 1.2 - 0.4).clamp(min=0) * from_frame(clear, 2)
    share = torch.where(from_frame(clear, 1), share, 1.0)[..., None, None]
    second = torch.where(share < 1, from_frame(recent, 2), from_frame(exact, 2))
    targets = torch.lerp(from_frame(exact, 1), second, share)
    return targets, from_frame(clear, 1) | from_frame(clear, 2)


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
        "heat": 1.5 * _mean(focal, known & (present | (visible < ABSENT_VISIBLE))),
        "proposal": _mean(_box_loss(boxes, truth.unsqueeze(1)), weights),
    }


def _noisy(xyxy: Tensor, *, shift: float, growth: float) -> Tensor:
    """Gaussian noise of a random strength, since most frames move a box very little."""
    strength = 0.15 + torch.rand(*xyxy.shape[:-1], 1)
    spread = torch.tensor([shift, shift, growth, growth])
    return apply_deltas(xyxy, torch.randn_like(xyxy) * spread * strength)


def _overlaps(first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
    """IoU and generalised IoU of boxes paired by broadcasting."""
    low, high = torch.minimum(first, second), torch.maximum(first, second)
    shared = _area((low[..., 2:] - high[..., :2]).clamp(min=0))
    hull = _area(high[..., 2:] - low[..., :2])
    union = sum(_area(box[..., 2:] - box[..., :2]) for box in (first, second)) - shared
    return shared / union, shared / union - (hull - union) / hull


def _area(sizes: Tensor) -> Tensor:
    return sizes[..., 0] * sizes[..., 1]


def _box_loss(boxes: Tensor, truth: Tensor) -> Tensor:
    size = _area(truth[..., 2:] - truth[..., :2]).sqrt()
    return 1 - _overlaps(boxes, truth)[1] + 2 * (boxes - truth).abs().mean(-1) / size


def _mean(values: Tensor, weights: Tensor) -> Tensor:
    return (values * weights).sum() / weights.sum().clamp(min=1)
