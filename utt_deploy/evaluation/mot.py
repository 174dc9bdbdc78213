"""Multi-object data sets: MOTChallenge result files, scored by TrackEval."""

import contextlib
import io
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from utt_deploy import Frame, InputError, open_outputs
from utt_deploy.datasets.sequences import Sequence
from utt_deploy.evaluation.replay import Hardship, Step, replay
from utt_deploy.evaluation.report import OVERALL, Curve, Report
from utt_deploy.io.rows import BOX, read_mot_rows


def run_mot(
    name: str, frames: Iterable[Frame], step: Step, results: Path, hardship: Hardship
) -> np.ndarray:
    """Write the sequence's result file, and return the seconds that each frame took."""
    seconds = []
    with open_outputs([results / f"{name}.txt"]) as write:
        for tracked in replay(name, frames, step, hardship):
            write(tracked.frame, tracked.tracks)
            seconds.append(tracked.seconds)
    return np.array(seconds)


def score_mot(sequences: Iterable[Sequence], results: Path, skip: int) -> Report:
    # TrackEval prints its settings.
    with contextlib.redirect_stdout(io.StringIO()):
        from trackeval.metrics import CLEAR, HOTA, Identity

        metrics = [HOTA(), CLEAR(), Identity()]
        counts = {}
        for sequence in sequences:
            data = _matched(sequence, results / f"{sequence.name}.txt", skip)
            counts[sequence.name] = [metric.eval_sequence(data) for metric in metrics]
    counts[OVERALL] = [
        metric.combine_sequences({name: row[index] for name, row in counts.items()})
        for index, metric in enumerate(metrics)
    ]
    parts = ("HOTA", "DetA", "AssA")
    scores = {
        name: {part: 100 * hota[part].mean() for part in parts}
        | {"MOTA": 100 * float(clear["MOTA"]), "IDF1": 100 * float(identity["IDF1"])}
        for name, (hota, clear, identity) in counts.items()
    }
    overlaps = metrics[0].array_labels
    return Report(scores, [Curve("IoU", one, overlaps, counts[OVERALL][0][one]) for one in parts])


def _matched(sequence: Sequence, result: Path, skip: int) -> dict[str, Any]:
    """TrackEval's view of one sequence. It reads only tidy files, so it is given copies."""
    from trackeval.datasets import MotChallenge2DBox
    from trackeval.utils import TrackEvalException

    if not result.is_file():
        raise InputError(f"{result.parent} has no {result.name}")
    truth, found = sequence.crowd(), read_mot_rows(result, ("frame", "id", *BOX, "score"))
    truth = truth[(truth[:, 0] - 1) % skip == 0]
    truth[:, 0] = (truth[:, 0] - 1) // skip + 1
    # Only the later benchmarks label classes, which say what to ignore.
    benchmark = "MOT20" if sequence.name.startswith("MOT20") else "MOT17"
    with tempfile.TemporaryDirectory() as scratch:
        np.savetxt(Path(scratch, "truth.txt"), truth, "%.12g", ",")
        np.savetxt(Path(scratch, "found.txt"), found, "%.12g", ",")
        settings = {
            "GT_FOLDER": scratch,
            "GT_LOC_FORMAT": "{gt_folder}/truth.txt",
            "TRACKERS_FOLDER": scratch,
            "TRACKERS_TO_EVAL": [""],
            "TRACKER_SUB_FOLDER": "",
            "SKIP_SPLIT_FOL": True,
            "SEQ_INFO": {"found": int(max(rows[:, 0].max(initial=1) for rows in (truth, found)))},
            "BENCHMARK": benchmark if (truth[:, 7] > 0).any() else "MOT15",
        }
        try:
            dataset = MotChallenge2DBox(settings)
            raw = dataset.get_raw_seq_data("", "found") | {"seq": sequence.name}
            return dataset.get_preprocessed_seq_data(raw, "pedestrian")
        except TrackEvalException as error:
            raise InputError(f"TrackEval refuses {result}: {error}") from error
