"""Median time of `Tracker.update` by frame size and number of targets, beside OpenCV's trackers.

python benchmarks/scaling.py VIDEO [--peers FOLDER]
"""

import argparse
import itertools
import statistics
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import cv2
import numpy as np
from sot import opencv_trackers

from utt_deploy import Frame, Model, Tracker, boxes, open_source

SIZES = ((854, 480), (1920, 1080), (3840, 2160))
COUNTS = (1, 10, 50, 200)
FRAMES = 10


def start_picked(model: Model, frame: np.ndarray, xywh: np.ndarray) -> Callable:
    tracker = Tracker(model, mode="sot")
    for box in xywh:
        tracker.add_target(frame, xywh=box)
    return tracker.update


def start_detected(model: Model, frame: np.ndarray, xywh: np.ndarray) -> Callable:
    tracker = Tracker(model, mode="mot")
    tracker.update(frame, detections=boxes.xywh_to_xyxy(xywh))
    return tracker.update


def start_instances(start: Callable, frame: np.ndarray, xywh: np.ndarray) -> Callable:
    steps = [start(box) for box in boxes.xywh_to_xyxy(xywh)]
    for step in steps:
        step(Frame(0, 0, frame))
    return lambda image: [step(Frame(1, 0, image)) for step in steps]


def median_ms(step: Callable, images: list[np.ndarray]) -> float:
    seconds = []
    for image in images:
        before = time.perf_counter()
        step(image)
        seconds.append(time.perf_counter() - before)
    return 1000 * statistics.median(seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("video", type=Path)
    parser.add_argument("--peers", type=Path, help="folder with OpenCV's tracker models")
    arguments = parser.parse_args()
    model = Model()
    starts = {"sot": partial(start_picked, model), "mot": partial(start_detected, model)}
    for name, start in opencv_trackers(arguments.peers).items() if arguments.peers else ():
        starts[name] = partial(start_instances, start)
    frames = list(itertools.islice(open_source(arguments.video), FRAMES))
    print(" " * 20, *(f"{name:>12}" for name in starts))
    for size in SIZES:
        first, *rest = (cv2.resize(frame.image, size) for frame in frames)
        for count in COUNTS:
            # Upright boxes a sixth of the frame high, anywhere in it.
            corners = np.random.default_rng(0).uniform(0, 0.8, (count, 2)) * size
            xywh = np.column_stack([corners, np.full((count, 2), (size[1] / 15, size[1] / 6))])
            times = (median_ms(start(first, xywh), rest) for start in starts.values())
            print(f"{size[1]:5}p {count:5} targets", *(f"{ms:9.1f} ms" for ms in times))


if __name__ == "__main__":
    main()
