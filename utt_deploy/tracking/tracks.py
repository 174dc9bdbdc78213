"""What a tracker reports for one frame."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from utt_deploy.detectors.coco import COCO_LABELS


@dataclass(frozen=True, eq=False)
class Tracks:
    """N tracks in order of ID. The arrays are the caller's own, and keep their types when empty.

    Attributes:
        ids: (N,) int64, from 1.
        xyxy: (N, 4) float32 pixels, inside the frame except under the paper's policy.
        scores: (N,) float32 in 0..1, how sure the tracker is that the box is on its object.
        labels: (N,) str.
        sources: (N,) str, "user" or "detector".
        visible: (N,) bool. Only a user's target is listed while it is not visible.
    """

    ids: np.ndarray
    xyxy: np.ndarray
    scores: np.ndarray
    labels: np.ndarray
    sources: np.ndarray
    visible: np.ndarray

    def __len__(self) -> int:
        return len(self.ids)

    def to_supervision(self) -> Any:
        """The visible tracks as `supervision.Detections`. Class IDs are COCO's, or above them."""
        import supervision

        labels = self.labels[self.visible]
        known = COCO_LABELS + sorted(set(labels.tolist()) - set(COCO_LABELS))
        return supervision.Detections(
            xyxy=self.xyxy[self.visible],
            confidence=self.scores[self.visible],
            class_id=np.array([int(n) if n.isdecimal() else known.index(n) for n in labels], int),
            tracker_id=self.ids[self.visible],
            data={"class_name": labels, "source": self.sources[self.visible]},
        )
