"""Single-object data sets: one pass from the first true box, and its result files."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from utt_deploy import InputError, boxes
from utt_deploy.datasets.sequences import Sequence
from utt_deploy.evaluation.replay import Hardship, Step, replay
from utt_deploy.evaluation.sot_metrics import Trajectory
from utt_deploy.io.rows import read_box_rows, read_values

# Beside the results and not among them, since the servers take boxes alone.
CONFIDENCE_FOLDER = "confidence"
NOT_VISIBLE = -1.0


def run_sot(
    sequence: Sequence, start: Callable[[np.ndarray], Step], results: Path, hardship: Hardship
) -> np.ndarray:
    """Write the sequence's result files, and return the seconds that each frame took."""
    first = sequence.target()[0][0]
    if not np.isfinite(first).all():
        raise InputError(f"{sequence.truth} has no box on the first frame")
    rows = np.array(
        [
            [*tracks.xyxy[0], tracks.scores[0] if tracks.visible[0] else NOT_VISIBLE, seconds]
            for _, tracks, seconds in replay(sequence.name, sequence.open(), start(first), hardship)
        ]
    )
    rows[0, :4] = first
    name, path = sequence.name, _result_paths(sequence, results)[sequence.layout == "got10k"]
    for folder in (path.parent, results.parent / CONFIDENCE_FOLDER):
        folder.mkdir(parents=True, exist_ok=True)
    np.savetxt(path, np.hstack([rows[:, :2], boxes.extents(rows[:, :4])]), "%.3f", ",")
    np.savetxt(results.parent / CONFIDENCE_FOLDER / f"{name}.txt", rows[:, 4], "%.5f")
    if sequence.layout == "got10k":
        np.savetxt(path.with_name(f"{name}_time.txt"), rows[:, 5], "%.8f")
    return rows[:, 5]


def read_trajectory(sequence: Sequence, results: Path, skip: int) -> Trajectory | None:
    """A tracker's boxes beside the truth; None for a test sequence, which has only a first box."""
    truth = sequence.target()[0]
    if len(truth) == 1:
        return None
    path = next((path for path in _result_paths(sequence, results) if path.is_file()), None)
    if path is None:
        raise InputError(f"{results} has no {sequence.name}.txt")
    truth, found = truth[::skip], boxes.xywh_to_xyxy(read_box_rows(path))
    stored = results.resolve().parent / CONFIDENCE_FOLDER / f"{sequence.name}.txt"
    confidence = read_values(stored) if stored.is_file() else np.ones(len(found))
    for file, values in ((path, found), (stored, confidence)):
        if len(values) != len(truth):
            raise InputError(
                f"{file} has {len(values)} rows, but the truth has {len(truth)} frames"
            )
    if not np.isfinite(truth).any():
        raise InputError(f"{sequence.truth} has no boxes")
    confidence[(confidence == NOT_VISIBLE) | np.isnan(found[:, 0])] = np.nan
    size = np.array(next(iter(sequence.open())).image.shape[1::-1])
    return Trajectory(truth, found, confidence, size)


def _result_paths(sequence: Sequence, results: Path) -> tuple[Path, Path]:
    """Where LaSOT and TrackingNet keep a result, and where GOT-10k does."""
    name = sequence.name
    return results / f"{name}.txt", results / name / f"{name}_001.txt"
