"""Mean time of `Tracker.update` by the number of targets, beside OpenCV's trackers.

python benchmarks/scaling.py VIDEO [--peers FOLDER] [--height PIXELS] [--targets N...]
"""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from sot import opencv_trackers

from utt_deploy import Frame, Model
from utt_deploy.evaluation.timing import random_boxes, sample_frames, start_tracker, time_frames

FRAMES = 10


def start_instances(start: Callable, frame: np.ndarray, xyxy: np.ndarray) -> Callable:
    steps = [start(box) for box in xyxy]
    for step in steps:
        step(Frame(0, 0, frame))
    return lambda image: [step(Frame(1, 0, image)) for step in steps]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("video", type=Path)
    parser.add_argument("--peers", type=Path, help="folder with OpenCV's tracker models")
    parser.add_argument("--height", type=int, default=1080)
    parser.add_argument("--targets", type=int, nargs="+", default=[1, 10, 20, 50, 200])
    arguments = parser.parse_args()
    model, frames = Model(), sample_frames(arguments.video, arguments.height, FRAMES)
    starts = {mode: partial(start_tracker, model, mode) for mode in ("sot", "mot")}
    for name, start in opencv_trackers(arguments.peers).items() if arguments.peers else ():
        starts[name] = partial(start_instances, start)
    print(" " * 13, *(f"{name:>12}" for name in starts))
    for count in arguments.targets:
        steps = (start(frames[0], random_boxes(frames[0], count)) for start in starts.values())
        times = (np.mean(time_frames(step, frames)) for step in steps)
        print(f"{count:5} targets", *(f"{ms:9.2f} ms" for ms in times), flush=True)


if __name__ == "__main__":
    main()
