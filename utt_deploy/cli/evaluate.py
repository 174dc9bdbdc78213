"""Run a tracker over a data set and score it, or score the result files of any tracker."""

import argparse
import fnmatch
import importlib
import shutil
from collections.abc import Sequence as Many
from functools import partial
from pathlib import Path

import numpy as np
from rich.console import Console

from utt_deploy import InputError, Model, Tracker
from utt_deploy.cli.command import Parser, at_least, console, new_run_folder, run
from utt_deploy.cli.tracker_options import add_tracker_options, model_options, tracker_options
from utt_deploy.datasets.sequences import Sequence, find_sequences
from utt_deploy.errors import needs_extra
from utt_deploy.evaluation.mot import run_mot, score_mot
from utt_deploy.evaluation.replay import Hardship, as_step
from utt_deploy.evaluation.report import Report
from utt_deploy.evaluation.sot import read_trajectory, run_sot
from utt_deploy.evaluation.sot_metrics import score_trajectories


def main(argv: Many[str] | None = None) -> int:
    parser = Parser(prog="utt-eval", description=__doc__)
    add = parser.add_argument
    add(
        "data", type=Path, help="a folder of LaSOT, GOT-10k, TrackingNet, OTB, VOT or MOT sequences"
    )
    add("--results", type=Path, metavar="DIR", help="score these files, and run nothing")
    add("--out", type=Path, metavar="DIR", help="a new or empty folder (default: under runs/)")
    add("--only", action="append", metavar="PATTERN", help="sequences with names like this")
    add("--without", action="append", default=[], metavar="PATTERN", help="leave these out")
    add("--skip", type=at_least(1), default=1, metavar="N", help="show only every N-th frame")
    add(
        "--shake",
        type=at_least(0.0),
        default=0.0,
        metavar="PERCENT",
        help="move each frame at random, by about this much of its short side",
    )
    add("--public", metavar="FILE", help="use each sequence's own detections, such as det/det.txt")
    add_tracker_options(parser)
    return run(parser, _evaluate, argv)


def _evaluate(arguments: argparse.Namespace) -> None:
    sequences = _chosen(arguments)
    with needs_extra("eval", "utt-eval"):
        importlib.import_module("matplotlib")
        if sequences[0].layout == "mot":
            importlib.import_module("trackeval")
    out = arguments.out
    if out and out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise InputError(f"{out} is not a new or empty folder")
    if arguments.public and (arguments.skip > 1 or arguments.shake or arguments.detector != "auto"):
        raise InputError("--public does not go with --detector, --skip or --shake")

    report = _score(sequences, arguments.results, arguments.skip) if arguments.results else None
    model = None if arguments.results else Model(**model_options(arguments))
    out = out or new_run_folder(f"{arguments.data.resolve().name}-eval")
    out.mkdir(parents=True, exist_ok=True)
    if model:
        console.print(f"running {model}")
        for sequence in sequences:
            seconds = _run(sequence, partial(Tracker, model), out / "results", arguments)
            console.print(f"{sequence.name}: {len(seconds)} frames, {1 / seconds.mean():.1f} FPS")
        shutil.make_archive(str(out / "results"), "zip", out / "results")
        report = _score(sequences, out / "results", arguments.skip)
    if report:
        report.write(out)
        Console(markup=False, emoji=False, width=1000).print(report.table())
    else:
        console.print("these sequences have no truth to score against; their server has it")
    console.print(f"wrote {out}")


def _chosen(arguments: argparse.Namespace) -> list[Sequence]:
    def matches(sequence: Sequence, patterns: list[str]) -> bool:
        return any(fnmatch.fnmatch(sequence.name.lower(), one.lower()) for one in patterns)

    found = find_sequences(arguments.data, "testing")
    if not found:
        raise InputError(
            f"{arguments.data} has no folder with a groundtruth.txt, anno/ or gt/gt.txt"
        )
    only, without = arguments.only or ["*"], arguments.without
    sequences = [one for one in found if matches(one, only) and not matches(one, without)]
    if not sequences:
        raise InputError(f"--only and --without leave none of the {len(found)} sequences")
    if len({sequence.layout == "mot" for sequence in sequences}) > 1:
        raise InputError(
            f"{arguments.data} has both SOT and MOT sequences; name a folder inside it"
        )
    for sequence in sequences:  # A bad file should not show only after hours of tracking.
        if sequence.truth.exists():
            (sequence.crowd if sequence.layout == "mot" else sequence.target)()
    return sequences


def _run(
    sequence: Sequence, new_tracker: partial[Tracker], results: Path, arguments: argparse.Namespace
) -> np.ndarray:
    hardship = Hardship(arguments.skip, arguments.shake / 100)
    options = tracker_options(arguments)
    if sequence.layout != "mot":
        tracker = new_tracker(mode="sot", policy=arguments.policy, search=arguments.search)
        start = partial(as_step, tracker)
        return run_sot(sequence, start, results, hardship)
    if arguments.public:
        options["detector"] = sequence.truth.parents[1] / arguments.public
    # The authors do not look at the class.
    if arguments.classes is None and arguments.policy != "paper":
        options["classes"] = ["person"]
    tracker = new_tracker(mode="mot", **options)
    tracker.load_detector()
    console.print(f"{sequence.name}: detecting with {tracker.detector_name}")
    return run_mot(sequence.name, sequence.open(), as_step(tracker), results, hardship)


def _score(sequences: list[Sequence], results: Path, skip: int) -> Report | None:
    if sequences[0].layout == "mot":
        labelled = [sequence for sequence in sequences if sequence.truth.exists()]
        return score_mot(labelled, results, skip) if labelled else None
    found = {one.name: read_trajectory(one, results, skip) for one in sequences}
    trajectories = {name: one for name, one in found.items() if one}
    return score_trajectories(trajectories) if trajectories else None
