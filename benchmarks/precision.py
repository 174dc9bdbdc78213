"""Success AUC of several bundles, as a mean over slightly different first boxes.

python benchmarks/precision.py SEQUENCES BUNDLE... [--starts N]

A hundredth of a pixel can decide whether a target survives a hard moment, so one run of each would
mostly measure chance.
"""

import argparse
from pathlib import Path

import numpy as np

from utt_deploy import Model, Tracker
from utt_deploy.datasets.sequences import find_sequences
from utt_deploy.evaluation.replay import as_step
from utt_deploy.evaluation.sot_metrics import Trajectory, score_trajectories

JITTER_PIXELS = 0.25


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sequences", type=Path, help="a data set that utt-eval reads")
    parser.add_argument("bundles", nargs="+")
    parser.add_argument("--starts", type=int, default=6)
    arguments = parser.parse_args()
    models = [Model(bundle, threads=1) for bundle in arguments.bundles]
    shifts = np.random.default_rng(0).normal(0, JITTER_PIXELS, (arguments.starts, 4))
    scores = []
    for sequence in find_sequences(arguments.sequences, "testing"):
        truth, size = sequence.target()[0], np.array(next(iter(sequence.open())).image.shape[1::-1])
        steps = [as_step(Tracker(m, mode="sot"), truth[0] + s) for m in models for s in shifts]
        found = np.array([[step(frame).xyxy[0] for step in steps] for frame in sequence.open()])
        runs = (Trajectory(truth, one, np.ones(len(truth)), size) for one in found.swapaxes(0, 1))
        scores.append([score_trajectories({"": run}).scores[""]["AUC"] for run in runs])
    for bundle, means in zip(
        arguments.bundles, np.mean(scores, 0).reshape(len(models), -1), strict=True
    ):
        print(f"{bundle}: AUC {means.mean():.1f}, from {means.min():.1f} to {means.max():.1f}")


if __name__ == "__main__":
    main()
