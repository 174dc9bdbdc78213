"""Memory and frame time over a long unified run, in which objects keep coming and going.

python benchmarks/endurance.py [--frames N]
"""

import argparse
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np
import psutil

from utt_deploy import Frame, Tracker, open_outputs

WIDTH, HEIGHT, SIDE, LANES = 320, 240, 40, 4
# An object crosses in this many frames, and its lane is then empty for a while.
CROSSING, PERIOD = 70, 100
PARTS = 10


def blots(seed: int, width: int, height: int) -> np.ndarray:
    colours = np.random.default_rng(seed).integers(0, 256, (5, 5, 3), np.uint8)
    return cv2.resize(colours, (width, height), interpolation=cv2.INTER_NEAREST)


def street(number: int, background: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    image, found = background.copy(), []
    for lane in range(LANES):
        visit, step = divmod(number + lane * PERIOD // LANES, PERIOD)
        if step < CROSSING:
            left, top = step * (WIDTH - SIDE) // CROSSING, 10 + lane * HEIGHT // LANES
            image[top : top + SIDE, left : left + SIDE] = blots(visit * LANES + lane, SIDE, SIDE)
            found.append([left, top, left + SIDE, top + SIDE])
    return image, np.array(found)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--frames", type=int, default=100_000)
    frames = parser.parse_args().frames
    background = cv2.blur(blots(0, WIDTH, HEIGHT) // 4 + 90, (31, 31))
    tracker, target, seconds = Tracker(detector=None), None, 0.0
    with (
        tempfile.TemporaryDirectory() as folder,
        open_outputs([Path(folder, "a.mp4"), Path(folder, "a.jsonl")]) as write,
    ):
        for number in range(frames):
            image, found = street(number, background)
            before = time.thread_time()
            if number % PERIOD == 0:  # It leaves, and is searched for until the next is picked.
                if target:
                    tracker.remove_target(target)
                target = tracker.add_target(image, xyxy=found[0])
            tracks = tracker.update(image, detections=None if number % 5 else found)
            seconds += time.thread_time() - before
            write(Frame(number, number / 30, image), tracks)
            if (number + 1) % (frames // PARTS) == 0:
                megabytes = psutil.Process().memory_info().rss / 2**20
                pace, seconds = 1000 * seconds * PARTS / frames, 0.0
                print(f"{number + 1:7} frames {megabytes:6.1f} MB {pace:5.2f} ms, last ID {target}")


if __name__ == "__main__":
    main()
