"""What video does to a picture and a photograph lacks: deformation, light, blur and noise."""

import math

import cv2
import numpy as np


def bend(
    image: np.ndarray, labels: np.ndarray, outlines: list[np.ndarray], rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, list[np.ndarray]]:
    """Push a square image, its pixels' labels and its outlines around by a smooth random field."""
    side, knots = len(image), rng.integers(6, 14)
    coarse = rng.normal(0, rng.uniform(0.3, 1) * side / knots / 5, (knots, knots, 2))
    field = cv2.resize(coarse.astype(np.float32), (side, side), interpolation=cv2.INTER_CUBIC)
    steps = np.arange(side, dtype=np.float32)
    sources = field[..., 0] + steps, field[..., 1] + steps[:, None]
    image = cv2.remap(image, *sources, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
    labels = cv2.remap(labels, *sources, cv2.INTER_NEAREST, borderMode=cv2.BORDER_REPLICATE)
    # The field says where each pixel came from; a fixed-point iteration inverts it.
    moved = points = np.concatenate(outlines)
    for _ in range(3):
        columns, rows = np.clip(moved, 0, side - 1).astype(int).T
        moved = points - field[rows, columns]
    return image, labels, np.split(moved, np.cumsum([len(outline) for outline in outlines[:-1]]))


def recolour(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Change saturation, white balance, contrast and brightness."""
    saturation = rng.lognormal(0, 0.15)
    mixing = saturation * np.eye(3) + (1 - saturation) / 3
    gain = rng.lognormal(0, 0.17) * rng.lognormal(0, 0.03, (3, 1))
    return cv2.transform(image, np.column_stack([mixing * gain, np.full(3, rng.normal(0, 9))]))


def degrade(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    image = recolour(image, rng)
    if rng.random() < 0.25:  # Uneven light.
        shade = rng.lognormal(0, 0.2, (6, 6, 1)).astype(np.float32).repeat(3, 2)
        image = cv2.multiply(image, cv2.resize(shade, image.shape[1::-1]), dtype=cv2.CV_8U)
    draw = rng.random()
    if draw < 0.12:
        image = cv2.GaussianBlur(image, (0, 0), rng.uniform(0.5, 1.5))
    elif draw < 0.24:
        angle, reach = rng.uniform(0, np.pi), rng.uniform(1, 4)
        dx, dy = round(reach * math.cos(angle)), round(reach * math.sin(angle))
        streak = cv2.line(np.zeros((9, 9), np.float32), (4 - dx, 4 - dy), (4 + dx, 4 + dy), (1,))
        image = cv2.filter2D(image, -1, streak / streak.sum())
    elif draw < 0.34:
        quality = [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(20, 70))]
        decoded = cv2.imdecode(cv2.imencode(".jpg", image, quality)[1], cv2.IMREAD_COLOR)
        image = np.asarray(decoded)
    elif draw < 0.44:
        noise = rng.integers(0, rng.integers(6, 30), (2, *image.shape), np.uint8)
        image = cv2.subtract(cv2.add(image, noise[0]), noise[1])
    return image


def degrade_clip(images: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """What a camera does to all of its frames alike: few pixels, no colour, or odd colour."""
    if rng.random() < 0.15:
        size, shrink = images.shape[2:0:-1], rng.uniform(0.3, 0.7)
        small_size = [round(side * shrink) for side in size]
        small = (cv2.resize(image, small_size, interpolation=cv2.INTER_AREA) for image in images)
        images = np.stack([cv2.resize(image, size) for image in small])
    if rng.random() < 0.05:
        return np.repeat(images[..., 1:2], 3, -1)
    return images[..., rng.permutation(3)] if rng.random() < 0.2 else images
