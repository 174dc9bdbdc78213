"""HOTA, MOTA, IDF1 and time per frame for people in MOTChallenge sequences, beside two peers.

python benchmarks/mot.py SEQUENCES DETECTOR [--every 1 10] [--peers bytetrack botsort]
                         [--peers-every 1 10] [--model BUNDLE]
                         [--skip N] [--shake PERCENT] [--plot FILE.png]

DETECTOR may be `auto`, and `--every 0` is the detector's default.
"""

import argparse
import itertools
import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np
from plots import plot_tradeoff
from sot import plain_tracks

from utt_deploy import Detections, Frame, Model, Tracker, Tracks
from utt_deploy.datasets.sequences import find_sequences
from utt_deploy.detectors.schedule import DetectionSchedule
from utt_deploy.evaluation.mot import run_mot, score_mot
from utt_deploy.evaluation.replay import Hardship, Step, as_step, replay
from utt_deploy.evaluation.report import OVERALL
from utt_deploy.tracking.sight import Sight

OURS, PEERS = "utt-deploy", {"bytetrack": "ByteTrackTracker", "botsort": "BoTSORTTracker"}


def start_ours(model: Model, detector: str, every: int) -> Step:
    tracker = Tracker(
        model, mode="mot", detector=detector, detect_every=every or None, classes=["person"]
    )
    tracker.load_detector()
    return as_step(tracker)


def detect_all(
    model: Model, detector: str, name: str, frames: list[Frame], hardship: Hardship
) -> tuple[list[Detections], np.ndarray]:
    """Each frame's people, and the seconds that they took. All peers' settings share them."""
    schedule, found = DetectionSchedule(model, detector, 1, ["person"]), []
    schedule.load()

    def step(frame: Frame) -> Tracks:
        found.append(schedule.detections(Sight(model, frame.image), None))
        return plain_tracks(np.zeros(0, int), np.zeros((0, 4)))

    return found, np.array([one.seconds for one in replay(name, frames, step, hardship)])


def start_peer(name: str, detections: list[Detections], every: int, fps: float) -> Step:
    """One of Roboflow's trackers. Between detections, boxes keep their velocity."""
    import supervision
    import trackers

    tracker = getattr(trackers, PEERS[name])(frame_rate=fps / every)
    ids, xyxy, velocity = np.zeros(0, int), np.zeros((0, 4)), np.zeros((0, 4))

    def step(frame: Frame) -> Tracks:
        nonlocal ids, xyxy, velocity
        if frame.number % every == 0:
            found = detections[frame.number]
            given = supervision.Detections(found.xyxy, confidence=found.scores)
            result = tracker.update(given, frame.image if name == "botsort" else None)
            result = result[result.tracker_id >= 0]
            before = dict(zip(ids, xyxy, strict=True))
            ids, xyxy = result.tracker_id + 1, result.xyxy
            moves = [box - before.get(key, box) for key, box in zip(ids, xyxy, strict=True)]
            velocity = np.reshape(moves, (-1, 4)) / every
        moved = xyxy + velocity * (frame.number % every)
        moved[:, 2:] = np.maximum(moved[:, 2:], moved[:, :2])
        return plain_tracks(ids, moved)

    return step


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sequences", type=Path, help="a data set in the MOTChallenge layout")
    parser.add_argument("detector")
    parser.add_argument("--every", type=int, nargs="+", default=[0])
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=[])
    parser.add_argument("--peers-every", type=int, nargs="+", default=[1, 3, 5, 10])
    parser.add_argument("--model", default="utt-nano")
    parser.add_argument("--skip", type=int, default=1)
    parser.add_argument("--shake", type=float, default=0)
    parser.add_argument("--plot", type=Path, metavar="FILE.png")
    arguments = parser.parse_args()
    model, hardship = Model(arguments.model), Hardship(arguments.skip, arguments.shake / 100)
    sequences = find_sequences(arguments.sequences, "testing")
    # Decoded first, so that the decoder's threads do not run against a tracker's.
    videos = [(one.name, one.open().fps / hardship.skip, list(one.open())) for one in sequences]
    curves: dict[str, dict] = defaultdict(dict)
    detected = {
        name: detect_all(model, arguments.detector, name, frames, hardship)
        for name, _, frames in (videos if arguments.peers else ())
    }
    ours = itertools.product([OURS], arguments.every)
    for tracker, every in [*ours, *itertools.product(arguments.peers, arguments.peers_every)]:
        seconds = []
        with tempfile.TemporaryDirectory() as results:
            for name, fps, frames in videos:
                if tracker == OURS:
                    step = start_ours(model, arguments.detector, every)
                else:
                    step = start_peer(tracker, detected[name][0], every, fps)
                own = np.array(run_mot(name, frames, step, Path(results), hardship))
                if tracker != OURS:
                    own[::every] += detected[name][1][::every]
                seconds.extend(own)
            scores = score_mot(sequences, Path(results), hardship.skip).scores[OVERALL]
        figures = (f"{metric} {scores[metric]:.1f}" for metric in ("HOTA", "MOTA", "IDF1"))
        setting, ms = f"K={every}" if every else "default", 1000 * np.mean(seconds)
        print(f"{tracker:10} {setting:7}", *figures, f"{ms:.1f} ms", flush=True)
        curves[tracker][setting] = scores["HOTA"], ms
    if arguments.plot:
        plot_tradeoff(arguments.plot, "HOTA", curves)


if __name__ == "__main__":
    main()
