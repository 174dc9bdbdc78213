"""The detection head of the paper's model, which reads the tracker's own backbone."""

import numpy as np

from utt_deploy import boxes
from utt_deploy.detectors.detections import MIN_SCORE, Detections, Picture

PERSON = "person"


class BuiltinDetector:
    """With `by_person_score` it keeps what the authors keep: queries that might be a person."""

    default_interval = 1

    def __init__(self, labels: list[str], *, by_person_score: bool) -> None:
        self.labels = labels
        is_gated = by_person_score and PERSON in labels
        self._gate = [labels.index(PERSON)] if is_gated else slice(None)

    def detect(self, picture: Picture, index: int) -> Detections:
        logits, placed = picture.detect()
        scores = 0.5 + 0.5 * np.tanh(logits / 2)
        kept = scores[:, self._gate].max(1) > MIN_SCORE
        xyxy = boxes.from_centres(*np.hsplit(placed[kept] * np.tile(picture.size, 2), 2))
        labels = np.array(self.labels)[scores[kept].argmax(1)]
        return Detections(xyxy, scores[kept].max(1), labels)
