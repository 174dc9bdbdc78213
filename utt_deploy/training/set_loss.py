"""Deformable DETR's loss: each true object is matched with the one query that suits it best."""

import lap
import torch
from torch import Tensor
from torch.nn import functional as F

from utt_deploy.training.box_losses import overlaps

CLASS_WEIGHT, L1_WEIGHT, GIOU_WEIGHT = 2.0, 5.0, 2.0
FOCAL_ALPHA = 0.25


def set_loss(logits: Tensor, placed: Tensor, classes: Tensor, truth: Tensor) -> Tensor:
    """The sum over one image's (Q, classes) logits and (Q, 4) centres and sizes.

    Its objects have (N,) classes and (N, 4) corners. All boxes are shares of the image.
    """
    scores = logits.sigmoid()
    as_object = CLASS_WEIGHT * FOCAL_ALPHA * (1 - scores).square() * F.softplus(-logits)
    as_background = CLASS_WEIGHT * (1 - FOCAL_ALPHA) * scores.square() * F.softplus(logits)
    if not len(truth):
        return as_background.sum() + 0 * placed.sum()
    centre, size = placed[:, None].split(2, -1)
    start, end = truth.split(2, -1)
    distance = (centre - (start + end) / 2).abs() + (size - (end - start)).abs()
    giou = overlaps(torch.cat([centre - size / 2, centre + size / 2], -1), truth)[1]
    # What each pairing would add to the loss of calling everything background.
    costs = (as_object - as_background)[:, classes]
    costs = costs + L1_WEIGHT * distance.sum(-1) + GIOU_WEIGHT * (1 - giou)
    finite = costs.detach().nan_to_num(0, 0, 0).double().cpu().numpy()
    partners = torch.from_numpy(lap.lapjv(finite - finite.min(), extend_cost=True)[1]).long()
    queries = (partners >= 0).nonzero()[:, 0]
    return as_background.sum() + costs[queries, partners[queries]].sum()
