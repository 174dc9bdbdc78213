"""Pairs of whole frames, for a model that detects."""

import math

import cv2
import numpy as np

from utt_deploy import boxes
from utt_deploy.bundle import ViewRules
from utt_deploy.training.clips import FramePair
from utt_deploy.training.degrade import degrade


def frame_pair(
    rng: np.random.Generator,
    rules: ViewRules,
    images: list[np.ndarray],
    truth: np.ndarray,
    visible: np.ndarray,
    categories: list[str] | None,
) -> FramePair:
    """Zoom, shift and mirror two RGB images into the model's frame, the second a little apart."""
    size = np.array((rules.frame_sides or [rules.crop_size] * 2)[::-1])
    source = np.array(images[0].shape[1::-1])
    zoom = math.sqrt(size.prod() / source.prod()) * rng.lognormal(0.1, 0.25)
    scales = np.array([zoom if rng.random() < 0.5 else -zoom, zoom])
    centre = size / 2 + rng.uniform(-0.5, 0.5, 2) * np.abs(size - zoom * source)
    views, placed = [], []
    for image, xyxy in zip(images, truth, strict=True):
        scales, centre = scales * rng.lognormal(0, 0.02), centre + rng.normal(0, 0.01, 2) * size
        shift = centre - scales * source / 2
        # OpenCV counts from pixel centres, boxes from pixel corners.
        matrix = np.column_stack([np.diag(scales), shift + scales / 2 - 0.5])
        views.append(degrade(cv2.warpAffine(image, matrix, size.tolist()), rng))
        placed.append(np.sort(xyxy.reshape(-1, 2, 2) * scales + shift, 1).reshape(-1, 4))
    inside = [boxes.share_inside(xyxy, size) for xyxy in placed]
    return FramePair(np.stack(views), np.stack(placed), visible * inside, categories)
