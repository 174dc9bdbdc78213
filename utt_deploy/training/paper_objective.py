"""The objective of the paper's model: SOT on crops, and MOT with detection on whole frames."""

import torch
from torch import Tensor, nn

from utt_deploy.model.paper import PADDING_LOGIT, PaperTracker
from utt_deploy.training.box_losses import box_loss, noisy, weighted_mean
from utt_deploy.training.clips import (
    ABSENT_VISIBLE,
    PRESENT_VISIBLE,
    TEMPLATE_VISIBLE,
    from_other_frame,
)
from utt_deploy.training.set_loss import set_loss


class PaperObjective(nn.Module):
    uses_muon = False

    def __init__(self, network: PaperTracker) -> None:
        super().__init__()
        self.network = network

    def forward(self, batch: dict[str, Tensor], *, joint: bool) -> dict[str, Tensor]:
        return self._mot(batch) if joint else self._sot(batch)

    def _sot(self, batch: dict[str, Tensor]) -> dict[str, Tensor]:
        network, images = self.network, batch["images"]
        truth, visible = batch["truth"][:, :1], batch["visible"][:, :1]
        features = network.features(images)[0].float()
        targets = from_other_frame(network.embed(features, truth), 1)
        decoded = network.decode(features, targets, batch["padding"])
        proposals = network.proposal.propose(features, decoded, *images.shape[1:3])
        # Early in training the corners come in any order, and such a box cannot be refined.
        start, end = proposals.detach().split(2, -1)
        starts = torch.cat([start, torch.maximum(end, start + network.config.stride)], -1)
        boxes, _ = network.transformer(features, decoded, starts)
        usable = from_other_frame(visible > TEMPLATE_VISIBLE, 1) & (visible > PRESENT_VISIBLE)
        return {
            "proposal": weighted_mean(box_loss(proposals, truth), usable),
            "sot boxes": weighted_mean(box_loss(torch.stack(boxes), truth).mean(0), usable),
        }

    def _mot(self, batch: dict[str, Tensor]) -> dict[str, Tensor]:
        network, truth = self.network, batch["truth"]
        features, *maps = network.features(batch["images"])
        pyramid = [*maps[:2], network.backbone.deep(maps[-1])]
        shown = batch["visible"] > ABSENT_VISIBLE
        known = from_other_frame(shown, 1, frames=2)
        targets = from_other_frame(network.embed_detections(pyramid, truth), 1, frames=2)
        proposals = noisy(truth, shift=0.3, growth=0.15)
        unknown = PADDING_LOGIT * ~known[:, None, None]
        boxes, _ = network.transformer(features.float(), targets, proposals, unknown)
        errors = box_loss(torch.stack(boxes), truth).mean(0)
        losses = {"mot boxes": weighted_mean(errors, known & shown)}
        if "classes" in batch:
            shares = truth / truth.new_tensor(2 * batch["images"].shape[2:0:-1])
            head, sums = network.detector, []
            for (queries, placed), classify in zip(head(pyramid), head.class_head, strict=True):
                views = classify(queries).float(), placed.float(), batch["classes"], shares, shown
                for logits, found, classes, wanted, rows in zip(*views, strict=True):
                    sums.append(set_loss(logits, found, classes[rows], wanted[rows]))
            objects = shown.sum().clamp(min=1) * len(head.class_head)
            losses["detection"] = torch.stack(sums).sum() / objects
        return losses
