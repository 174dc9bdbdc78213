"""How trackers report a target's absence and find it again, beside OpenCV's trackers.

python benchmarks/long_term.py SEQUENCES [--peers FOLDER] [--model BUNDLE] [--search WHEN]
                               [--seed N] [--whole NAME...]
"""

import argparse
import itertools
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import numpy as np
from absences import Clip, absence_clips
from sot import opencv_trackers

from utt_deploy import Model, Tracker
from utt_deploy.datasets.sequences import find_sequences
from utt_deploy.evaluation.replay import Hardship, Step, as_step, replay
from utt_deploy.evaluation.report import OVERALL
from utt_deploy.evaluation.sot_metrics import Trajectory, score_trajectories

RETURN_FRAMES, RETURN_IOU = 15, 0.5


class Outcome(NamedTuple):
    trajectory: Trajectory
    visible: np.ndarray
    seconds: np.ndarray

    def returns(self) -> list[bool]:
        """For each return that leaves time for it, whether a box was soon reported on it."""
        is_found = self.visible & (self.trajectory.overlaps() >= RETURN_IOU)
        starts = np.flatnonzero(np.diff(self.trajectory.present.astype(int)) > 0) + 1
        starts = starts[starts + RETURN_FRAMES <= len(is_found)]
        return [is_found[start : start + RETURN_FRAMES].any() for start in starts]


def run(clip: Clip, step: Step, *, is_ours: bool) -> Outcome:
    rows = [
        (tracks.xyxy[0], tracks.scores[0], tracks.visible[0], seconds)
        for _, tracks, seconds in replay(clip.name, clip.frames, step, Hardship())
    ]
    found, scores, visible, seconds = map(np.array, zip(*rows, strict=True))
    # A peer gets the best threshold on its score, even for frames that it reports as lost.
    confidence = np.where(visible | (not is_ours), scores, np.nan)
    size = np.array(clip.frames[0].image.shape[1::-1])
    return Outcome(Trajectory(clip.truth, found, confidence, size), visible, seconds)


def summary(outcomes: dict[str, Outcome]) -> str:
    runs = outcomes.values()
    returns = [is_found for one in runs for is_found in one.returns()]
    absent = np.concatenate([~one.visible[~one.trajectory.present] for one in runs])
    report = score_trajectories({name: one.trajectory for name, one in outcomes.items()})
    text = f"F {report.scores[OVERALL]['F']:5.1f}  returns {sum(returns):3}/{len(returns):<3}"
    text += f"  absent frames reported {100 * absent.mean():5.1f}%"
    lost = np.concatenate([one.seconds[~one.visible] for one in runs])
    return text + (f"  {1000 * lost.mean():4.1f} ms while lost" if len(lost) else "")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sequences", type=Path, help="a data set that utt-eval reads")
    parser.add_argument("--peers", type=Path, help="folder with OpenCV's tracker models")
    parser.add_argument("--model", default="utt-nano")
    parser.add_argument("--search", nargs="+", default=["lost"])
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--each", type=int, default=4, help="clips from each sequence")
    parser.add_argument("--whole", nargs="*", default=["group3_2", "car9"], help="also unedited")
    arguments = parser.parse_args()
    model, sequences = Model(arguments.model), find_sequences(arguments.sequences, "testing")
    peers = opencv_trackers(arguments.peers) if arguments.peers else {}
    whole = (
        Clip(f"whole {one.name}", list(one.open()), one.target()[0])
        for one in sequences
        if one.name in arguments.whole
    )
    outcomes: dict[str, dict[str, Outcome]] = defaultdict(dict)
    for clip in itertools.chain(absence_clips(sequences, arguments.seed, arguments.each), whole):
        for when in arguments.search:
            step = as_step(Tracker(model, mode="sot", search=when), clip.truth[0])
            outcomes[f"utt-deploy, search {when}"][clip.name] = run(clip, step, is_ours=True)
        for name, start in peers.items():
            outcomes[name][clip.name] = run(clip, start(clip.truth[0]), is_ours=False)
    for tracker, runs in outcomes.items():
        print(tracker)
        for kind in sorted({name.split()[0] for name in runs}):
            print(f"  {kind:9}", summary({n: one for n, one in runs.items() if n.startswith(kind)}))
        print(f"  {'all':9}", summary(runs))


if __name__ == "__main__":
    main()
