"""Success AUC and time per frame on single-object sequences, beside OpenCV's trackers.

python benchmarks/sot.py SEQUENCES [--peers FOLDER] [--model BUNDLE] [--skip N] [--shake PERCENT]
                         [--plot FILE.png]
"""

import argparse
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import cv2
import numpy as np
from plots import plot_tradeoff

from utt_deploy import Frame, Model, Tracker, Tracks, boxes
from utt_deploy.datasets.sequences import find_sequences
from utt_deploy.evaluation.replay import Hardship, Step, as_step, replay
from utt_deploy.evaluation.sot_metrics import Trajectory, score_trajectories


def plain_tracks(ids: np.ndarray, xyxy: np.ndarray) -> Tracks:
    ones, names = np.ones(len(ids)), np.full(len(ids), "")
    return Tracks(ids, xyxy, ones, names, names, ones > 0)


def start_opencv(create: Callable, xyxy: np.ndarray) -> Step:
    tracker = create()

    def step(frame: Frame) -> Tracks:
        is_found, score = True, 1.0
        if frame.number == 0:
            xywh = np.concatenate([xyxy[:2], xyxy[2:] - xyxy[:2]])
            tracker.init(frame.image, xywh.round().astype(int).tolist())
        else:
            is_found, xywh = tracker.update(frame.image)
            score = getattr(tracker, "getTrackingScore", lambda: float(is_found))()
        tracks = plain_tracks(np.ones(1), boxes.xywh_to_xyxy(np.array([xywh])))
        return replace(tracks, scores=np.array([score]), visible=np.array([is_found]))

    return step


def opencv_trackers(folder: Path) -> dict[str, Callable[[np.ndarray], Step]]:
    vit, nano = cv2.TrackerVit.Params(), cv2.TrackerNano.Params()
    vit.net = str(folder / "object_tracking_vittrack_2023sep.onnx")
    nano.backbone = str(folder / "nanotrack_backbone_sim.onnx")
    nano.neckhead = str(folder / "nanotrack_head_sim.onnx")
    trackers = {
        "TrackerVit": partial(start_opencv, lambda: cv2.TrackerVit.create(vit)),
        "TrackerNano": partial(start_opencv, lambda: cv2.TrackerNano.create(nano)),
    }
    if hasattr(cv2, "TrackerCSRT"):  # Only OpenCV's contrib build has it.
        trackers["CSRT"] = partial(start_opencv, cv2.TrackerCSRT.create)
    return trackers


def measure(
    name: str, frames: list[Frame], truth: np.ndarray, step: Step, hardship: Hardship
) -> tuple[float, float]:
    """Success AUC, and mean ms for each frame after the first."""
    rows = [(one.tracks.xyxy[0], one.seconds) for one in replay(name, frames, step, hardship)]
    found, seconds = map(np.array, zip(*rows, strict=True))
    size = np.array(frames[0].image.shape[1::-1])
    run = Trajectory(truth[:: hardship.skip], found, np.ones(len(found)), size)
    return score_trajectories({name: run}).scores[name]["AUC"], 1000 * seconds[1:].mean()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sequences", type=Path, help="a data set that utt-eval reads")
    parser.add_argument("--peers", type=Path, help="folder with OpenCV's tracker models")
    parser.add_argument("--model", default="utt-nano")
    parser.add_argument("--skip", type=int, default=1)
    parser.add_argument("--shake", type=float, default=0)
    parser.add_argument("--plot", type=Path, metavar="FILE.png")
    arguments = parser.parse_args()
    model, hardship = Model(arguments.model), Hardship(arguments.skip, arguments.shake / 100)
    trackers = {"utt-deploy": lambda xyxy: as_step(Tracker(model, mode="sot"), xyxy)}
    if arguments.peers:
        trackers |= opencv_trackers(arguments.peers)

    def show(title: str, row: np.ndarray) -> None:
        print(f"{title:22}", *(f"{auc:8.1f} {ms:5.2f} ms" for auc, ms in row), flush=True)

    print(" " * 22, *(f"{name:>17}" for name in trackers))
    results = {}
    for sequence in find_sequences(arguments.sequences, "testing"):
        # Decoded first, so that the decoder's threads do not run against a tracker's.
        name, frames, truth = sequence.name, list(sequence.open()), sequence.target()[0]
        steps = (start(truth[0]) for start in trackers.values())
        results[name] = np.array([measure(name, frames, truth, step, hardship) for step in steps])
        show(name, results[name])
    show("mean", np.mean(list(results.values()), 0))
    if others := [row for name, row in results.items() if "davis" not in name]:
        show("mean without DAVIS", np.mean(others, 0))
    if arguments.plot:
        means = zip(trackers, np.mean(list(results.values()), 0), strict=True)
        plot_tradeoff(arguments.plot, "success AUC", {name: {"": mean} for name, mean in means})


if __name__ == "__main__":
    main()
