"""HOTA, MOTA, IDF1 and time per frame for people in MOTChallenge sequences, scored by TrackEval.

python benchmarks/mot.py SEQUENCES DETECTOR [--every 1 10] [--bytetrack] [--model BUNDLE]
"""

import argparse
import contextlib
import io
import tempfile
import time
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

import numpy as np
import trackeval

from utt_deploy import Frame, Model, Tracker, Tracks, open_outputs, open_source
from utt_deploy.detectors.schedule import DetectionSchedule

Step = Callable[[Frame], Tracks]
METRICS = (trackeval.metrics.HOTA, trackeval.metrics.CLEAR, trackeval.metrics.Identity)


def start_ours(model: Model, detector: str, every: int, fps: float) -> Step:
    tracker = Tracker(model, mode="mot", detector=detector, detect_every=every, classes=["person"])
    tracker.load_detector()
    return lambda frame: tracker.update(frame.image, time_seconds=frame.time_seconds)


def start_bytetrack(model: Model, detector: str, every: int, fps: float) -> Step:
    """Roboflow's ByteTrack on the same detector. Between detections, boxes keep their velocity."""
    import supervision
    import trackers

    schedule = DetectionSchedule(detector, every, ["person"])
    schedule.load(model.backend)
    tracker = trackers.ByteTrackTracker(frame_rate=fps / every)
    ids, xyxy, velocity = np.zeros(0, int), np.zeros((0, 4)), np.zeros((0, 4))

    def step(frame: Frame) -> Tracks:
        nonlocal ids, xyxy, velocity
        found = schedule.detections(frame.image, None, model.backend, is_urgent=False)
        if found is not None:
            result = tracker.update(supervision.Detections(found.xyxy, confidence=found.scores))
            result = result[result.tracker_id >= 0]
            before = dict(zip(ids, xyxy, strict=True))
            ids, xyxy = result.tracker_id + 1, result.xyxy
            moves = [box - before.get(key, box) for key, box in zip(ids, xyxy, strict=True)]
            velocity = np.reshape(moves, (-1, 4)) / every
        ones, names = np.ones(len(ids)), np.full(len(ids), "")
        moved = xyxy + velocity * (frame.number % every)
        return Tracks(ids, moved, ones, names, names, ones > 0)

    return step


def track(step: Step, frames: Iterable[Frame], out: Path) -> list[float]:
    """Write a MOTChallenge file, and return the seconds that each frame took."""
    seconds = []
    with open_outputs([out]) as write:
        for frame in frames:
            before = time.perf_counter()
            tracks = step(frame)
            seconds.append(time.perf_counter() - before)
            write(frame, tracks)
    return seconds


def score(sequences: Path, results: Path) -> dict[str, tuple[float, float, float]]:
    """HOTA, MOTA and IDF1 of each NAME.txt in `results`, and of all of them pooled."""
    counts: dict[str, list] = {}
    with contextlib.redirect_stdout(io.StringIO()):
        metrics = [metric() for metric in METRICS]
        for name in sorted(path.stem for path in results.glob("*.txt")):
            dataset = trackeval.datasets.MotChallenge2DBox(
                {
                    "GT_FOLDER": str(sequences),
                    "TRACKERS_FOLDER": str(results.parent),
                    "TRACKERS_TO_EVAL": [results.name],
                    "TRACKER_SUB_FOLDER": "",
                    "SKIP_SPLIT_FOL": True,
                    "SEQ_INFO": {name: None},
                    # Only the later benchmarks label classes, which say what to ignore.
                    "BENCHMARK": "MOT17" if name.startswith("MOT") else "MOT15",
                }
            )
            raw = dataset.get_raw_seq_data(results.name, name)
            data = dataset.get_preprocessed_seq_data(raw, "pedestrian")
            counts[name] = [metric.eval_sequence(data) for metric in metrics]
    counts["pooled"] = [
        metric.combine_sequences({name: row[index] for name, row in counts.items()})
        for index, metric in enumerate(metrics)
    ]
    return {
        name: (100 * hota["HOTA"].mean(), 100 * clear["MOTA"], 100 * identity["IDF1"])
        for name, (hota, clear, identity) in counts.items()
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sequences", type=Path, help="has NAME/video.mp4, gt/ and seqinfo.ini")
    parser.add_argument("detector")
    parser.add_argument("--every", type=int, nargs="+", default=[10])
    parser.add_argument("--bytetrack", action="store_true")
    parser.add_argument("--model", default="utt-nano")
    arguments = parser.parse_args()
    model = Model(arguments.model)
    starts = [start_ours, start_bytetrack] if arguments.bytetrack else [start_ours]
    for every in arguments.every:
        for start in starts:
            begin = partial(start, model, arguments.detector, every)
            seconds = []
            with tempfile.TemporaryDirectory() as results:
                for video in sorted(arguments.sequences.glob("*/video.mp4")):
                    source, out = open_source(video), Path(results, f"{video.parent.name}.txt")
                    seconds += track(begin(source.fps), list(source), out)
                scores = score(arguments.sequences, Path(results))
            title = start.__name__.removeprefix("start_")
            print(f"{title}, every {every}: {1000 * np.mean(seconds):.1f} ms per frame")
            for name, (hota, mota, idf1) in scores.items():
                print(f"  {name:16} HOTA {hota:.1f}  MOTA {mota:.1f}  IDF1 {idf1:.1f}", flush=True)


if __name__ == "__main__":
    main()
