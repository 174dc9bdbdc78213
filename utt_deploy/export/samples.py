"""Inputs to check and calibrate graphs with, and what PyTorch makes of them."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import torch

from utt_deploy.bundle import CLOSE_UP_SIDE, DETECTION_GRAPHS, REFINER, ViewRules
from utt_deploy.io.sources import open_source
from utt_deploy.model.graphs import NetworkPart

# About this many views of 128 pixels, in a few batches.
CALIBRATION_VIEWS, CALIBRATION_BATCHES = 128, 8
CALIBRATION_FRAMES, MAX_FRAMES_READ, MAX_FRAME_SIDE = 16, 3000, 1440
# These cost a whole map for each target.
FEW_TARGETS = {"decoder": 3, "global_search": 1}


class Call(NamedTuple):
    inputs: dict[str, np.ndarray]
    outputs: dict[str, np.ndarray]


@torch.no_grad()
def run_parts(
    parts: dict[str, NetworkPart], images: np.ndarray, xyxy: np.ndarray
) -> dict[str, Call]:
    """Each graph's call on (V, H, W, 3) images and (V, N, 4) boxes, fed by those before it."""
    padding = np.zeros(images.shape[:3], np.uint8)
    padding[:, : images.shape[1] // 5] = 1
    values = {"images": images, "boxes": xyxy.astype(np.float32), "padding": padding}
    # A zoom and a shift, so that the views pass the frame's edges.
    rows, columns = (np.arange(side, dtype=np.float32) * 1.2 - 3.37 for side in images.shape[1:3])
    values |= {"frame": images[0], "rows": np.tile(rows, (len(images), 1))}
    values["columns"] = np.tile(columns, (len(images), 1))
    calls = {}
    for name, part in parts.items():
        views = slice(1 if name in DETECTION_GRAPHS else None)
        if name == "global_search":
            width = part.network.search.sizes.width
            views, values["context"] = slice(1), np.ones((1, 1, width), np.float32)
        elif name == REFINER:
            patches = np.stack([cv2.resize(image, (CLOSE_UP_SIDE,) * 2) for image in images])
            refiner, pixels = part.network.refiner, part.network.normalise(torch.tensor(patches))
            # The look is of the mirror image, which is neither the same nor unrelated.
            looks = refiner.look(refiner.see(pixels.flip(-1))[1]).contiguous().numpy()
            values |= {"patches": patches, "looks": looks}
        inputs = {key: values[key][views] for key in part.inputs}
        if count := FEW_TARGETS.get(name):
            by_target = inputs.keys() & {"targets", "boxes"}
            inputs |= {key: inputs[key][:, :count].copy() for key in by_target}
        results = part(*map(torch.from_numpy, inputs.values()))
        outputs = {k: v.contiguous().numpy() for k, v in zip(part.outputs, results, strict=True)}
        calls[name] = Call(inputs, outputs)
        values |= outputs
    return calls


def blotted_images(rng: np.random.Generator, views: int, height: int, width: int) -> np.ndarray:
    blots = rng.integers(0, 256, (views, height // 8, width // 8, 3), np.uint8)
    return np.stack([cv2.resize(image, (width, height)) for image in blots])


def spread_frames(video: Path) -> list[np.ndarray]:
    """RGB frames at even steps through a video, or through the start of a long one."""
    frames: list[np.ndarray] = []
    step = 1
    for frame in open_source(video):
        if frame.number >= MAX_FRAMES_READ:
            break
        if frame.number % step == 0:
            scale = min(MAX_FRAME_SIDE / max(frame.image.shape), 1)
            size = [max(round(side * scale), 1) for side in frame.image.shape[1::-1]]
            frames.append(cv2.cvtColor(cv2.resize(frame.image, size), cv2.COLOR_BGR2RGB))
        if len(frames) == 2 * CALIBRATION_FRAMES:
            frames, step = frames[::2], 2 * step
    return frames


def typical_tensors(
    parts: dict[str, NetworkPart], rules: ViewRules, frames: list[np.ndarray] | None
) -> Iterator[dict[str, Call]]:
    """Batches of random crops of the frames; without frames, one batch of blots."""
    rng, side = np.random.default_rng(0), rules.crop_size
    views = max(CALIBRATION_VIEWS * 128**2 // side**2 // CALIBRATION_BATCHES, 2)
    for _ in range(CALIBRATION_BATCHES + 1 if frames else 1):
        if frames:
            images = np.stack(
                [_crop(frames[i], side, rng) for i in rng.integers(len(frames), size=views)]
            )
        else:
            images = blotted_images(rng, views, side, side)
        centres = side * rng.uniform(0.3, 0.7, (views, 4, 2))
        halves = rules.target_size / 2 * rng.lognormal(0, 0.25, centres.shape)
        yield run_parts(parts, images, np.concatenate([centres - halves, centres + halves], -1))


def _crop(frame: np.ndarray, side: int, rng: np.random.Generator) -> np.ndarray:
    covered = max(int(min(frame.shape[:2]) * rng.uniform(0.15, 1)), 1)
    top, left = (rng.integers(length - covered + 1) for length in frame.shape[:2])
    return cv2.resize(frame[top : top + covered, left : left + covered], (side, side))
