"""Single-object scores, by the definitions of OTB, LaSOT, GOT-10k and VOT's long-term challenge."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from utt_deploy import boxes
from utt_deploy.evaluation.report import OVERALL, Curve, Report

IOU_STEPS, PIXEL_STEPS, SIZE_STEPS = np.linspace(0, 1, 21), np.arange(51), np.linspace(0, 0.5, 51)
PRECISION_PIXELS = 20
CONFIDENCE_STEPS = 200


class Trajectory(NamedTuple):
    """For each frame: the true box, the tracker's, and its confidence. Any may be NaN for none."""

    truth: np.ndarray
    found: np.ndarray
    confidence: np.ndarray
    frame_size: np.ndarray

    def overlaps(self, *, inside_frame: bool = False) -> np.ndarray:
        pair = self.truth, self.found
        if inside_frame:
            pair = tuple(boxes.clip(xyxy, self.frame_size) for xyxy in pair)  # type: ignore[assignment]
        return np.nan_to_num(boxes.paired_iou(*pair))

    @property
    def present(self) -> np.ndarray:
        return np.isfinite(self.truth[:, 0])


def score_trajectories(trajectories: Mapping[str, Trajectory]) -> Report:
    scores = {name: _score([one])[0] for name, one in trajectories.items()}
    overall, curves = _score(list(trajectories.values()))
    return Report(scores | {OVERALL: overall}, curves)


def _score(trajectories: list[Trajectory]) -> tuple[dict[str, float], list[Curve]]:
    by_sequence = zip(*map(_short_term_curves, trajectories), strict=True)
    success, precision, normalised = (np.mean(curves, 0) for curves in by_sequence)
    # GOT-10k pools the frames of all sequences, and leaves out each first one.
    pooled = np.concatenate(
        [t.overlaps(inside_frame=True)[1:][t.present[1:]] for t in trajectories]
    )
    count = max(len(pooled), 1)
    sure, recalled = _long_term_curves(trajectories)
    f_scores = 2 * sure * recalled / np.maximum(sure + recalled, 1e-12)
    best = f_scores.argmax()
    shares = {
        "AUC": success.mean(),
        "P": precision[PRECISION_PIXELS],
        "Pnorm": normalised.mean(),
        "AO": pooled.sum() / count,
        "SR50": (pooled > 0.5).sum() / count,
        "SR75": (pooled > 0.75).sum() / count,
        "Pr": sure[best],
        "Re": recalled[best],
        "F": f_scores[best],
    }
    return {name: 100 * float(share) for name, share in shares.items()}, [
        Curve("IoU", "success", IOU_STEPS, success),
        Curve("centre error (pixels)", "precision", PIXEL_STEPS, precision),
        Curve("centre error (box sizes)", "normalised precision", SIZE_STEPS, normalised),
        Curve("long-term recall (%)", "long-term precision", 100 * recalled, sure),
    ]


def _short_term_curves(one: Trajectory) -> list[np.ndarray]:
    """The share of the frames that show the target which pass each threshold."""
    truth, found = one.truth[one.present], one.found[one.present]
    errors = boxes.centres(found - truth)
    passed = (
        one.overlaps()[one.present, None] > IOU_STEPS,
        np.linalg.norm(errors, axis=1, keepdims=True) <= PIXEL_STEPS,
        np.linalg.norm(errors / boxes.extents(truth), axis=1, keepdims=True) <= SIZE_STEPS,
    )
    return [frames.mean(0) for frames in passed]


def _long_term_curves(trajectories: list[Trajectory]) -> tuple[np.ndarray, np.ndarray]:
    """At each confidence, the mean IoU over the frames reported, and over those with a target."""
    known = np.concatenate([[1], *(t.confidence[np.isfinite(t.confidence)] for t in trajectories)])
    thresholds = np.quantile(known, np.linspace(0, 1, CONFIDENCE_STEPS), method="lower")
    sure, recalled = [], []
    for one in trajectories:
        reported = one.confidence[1:] >= thresholds[:, None]
        total, count = (reported * one.overlaps()[1:]).sum(1), reported.sum(1)
        # To report nothing is to make no mistake.
        sure.append(np.where(count > 0, total / np.maximum(count, 1), 1))
        recalled.append(total / max(one.present[1:].sum(), 1))
    return np.mean(sure, 0), np.mean(recalled, 0)
