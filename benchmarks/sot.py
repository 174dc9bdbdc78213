"""Success AUC and time per frame on single-object sequences, beside OpenCV's trackers.

python benchmarks/sot.py SEQUENCES [--peers FOLDER] [--model BUNDLE]
"""

import argparse
import time
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

import cv2
import numpy as np

from utt_deploy import Model, Tracker, boxes, open_source

# Starts on a frame and an x, y, w, h box, and returns the function that tracks one more frame.
Start = Callable[[np.ndarray, np.ndarray], Callable[[np.ndarray], np.ndarray]]


def start_ours(model: Model, frame: np.ndarray, xywh: np.ndarray) -> Callable:
    tracker = Tracker(model, mode="sot")
    tracker.add_target(frame, xywh=xywh)
    return lambda image: tracker.update(image).xyxy[0]


def start_opencv(create: Callable, frame: np.ndarray, xywh: np.ndarray) -> Callable:
    tracker = create()
    tracker.init(frame, xywh.round().astype(int).tolist())
    return lambda image: boxes.xywh_to_xyxy(np.array([tracker.update(image)[1]]))[0]


def opencv_trackers(folder: Path) -> dict[str, Start]:
    vit, nano = cv2.TrackerVit.Params(), cv2.TrackerNano.Params()
    vit.net = str(folder / "object_tracking_vittrack_2023sep.onnx")
    nano.backbone = str(folder / "nanotrack_backbone_sim.onnx")
    nano.neckhead = str(folder / "nanotrack_head_sim.onnx")
    return {
        "TrackerVit": partial(start_opencv, lambda: cv2.TrackerVit.create(vit)),
        "TrackerNano": partial(start_opencv, lambda: cv2.TrackerNano.create(nano)),
    }


def measure(start: Start, images: Iterable[np.ndarray], xywh: np.ndarray) -> tuple[float, float]:
    """One pass from the first box: success AUC over 21 IoU thresholds, and mean ms per update."""
    frames = iter(images)
    step = start(next(frames), xywh[0])
    overlaps, seconds = [1.0], 0.0
    for image, truth in zip(frames, boxes.xywh_to_xyxy(xywh[1:]), strict=True):
        before = time.perf_counter()
        box = step(image)
        seconds += time.perf_counter() - before
        if np.isfinite(truth).all():
            overlaps.append(boxes.iou(box[None], truth[None]).item())
    success = np.array(overlaps)[:, None] > np.linspace(0, 1, 21)
    return 100 * success.mean(), 1000 * seconds / (len(xywh) - 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sequences", type=Path, help="has NAME/video.mp4 and groundtruth.txt")
    parser.add_argument("--peers", type=Path, help="folder with OpenCV's tracker models")
    parser.add_argument("--model", default="utt-nano")
    arguments = parser.parse_args()
    trackers: dict[str, Start] = {"utt-deploy": partial(start_ours, Model(arguments.model))}
    if arguments.peers:
        trackers |= opencv_trackers(arguments.peers)

    def show(title: str, row: np.ndarray) -> None:
        print(f"{title:22}", *(f"{auc:8.1f} {ms:5.2f} ms" for auc, ms in row), flush=True)

    print(" " * 22, *(f"{name:>17}" for name in trackers))
    results = {}
    for video in sorted(arguments.sequences.glob("*/video.mp4")):
        truth = np.loadtxt(video.with_name("groundtruth.txt"), delimiter=",")
        # Decoded first, so that the decoder's threads do not run against a tracker's.
        images = [frame.image for frame in open_source(video)]
        name = video.parent.name
        results[name] = np.array([measure(start, images, truth) for start in trackers.values()])
        show(name, results[name])
    show("mean", np.mean(list(results.values()), 0))
    show("mean without DAVIS", np.mean([r for n, r in results.items() if "davis" not in n], 0))


if __name__ == "__main__":
    main()
