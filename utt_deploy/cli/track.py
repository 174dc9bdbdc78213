"""Track picked objects, detected objects, or both, through a video or a folder of images."""

import argparse
import itertools
import json
import re
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, get_args

from rich import progress

from utt_deploy import InputError, Tracker, open_outputs, open_source
from utt_deploy.bundle import MANIFEST
from utt_deploy.cli.command import Parser, console, new_run_folder, run
from utt_deploy.cli.tracker_options import add_tracker_options, open_model, tracker_options
from utt_deploy.io.outputs import check_endings, check_writable
from utt_deploy.io.sources import Source
from utt_deploy.tracking.inputs import DEFAULT_FPS, picked_box, size_of
from utt_deploy.tracking.tracker import Mode


class Pick(NamedTuple):
    xywh: list[float]
    frame: int


def main(argv: Sequence[str] | None = None) -> int:
    parser = Parser(prog="utt-track", description=__doc__)
    # Without this, argparse takes the box "-5,10,40,40" for an option.
    parser._negative_number_matcher = re.compile(r"-\.?\d")
    add = parser.add_argument
    add("source", type=Path, help="a video file or a folder of images")
    add(
        "--mode",
        type=str.lower,
        choices=get_args(Mode),
        default="unified",
        help="follow your boxes (sot), all that is detected (mot), or both (the default)",
    )
    add(
        "--box",
        type=_parse_pick,
        action="append",
        default=[],
        metavar="X,Y,W,H[@FRAME]",
        help="an object to follow, in pixels and frames from 0; may be repeated",
    )
    add(
        "--out",
        type=Path,
        action="append",
        default=[],
        metavar="FILE",
        help=".mp4, .txt (MOTChallenge), .csv or .jsonl; may be repeated "
        "(default: a video and JSON Lines in a new folder under runs/)",
    )
    add("--stats", type=Path, metavar="FILE.json", help="write counts and timings")
    add("--fps", type=float, default=DEFAULT_FPS, help="frame rate of a folder of images")
    add_tracker_options(parser)
    return run(parser, _track, argv)


def _parse_pick(text: str) -> Pick:
    numbers, _, frame = text.partition("@")
    try:
        fields = re.split(r"\s*[,;]\s*|\s+", numbers.strip(" ()[]"))
        pick = Pick([float(field) for field in fields], int(frame or 0))
        if len(pick.xywh) == 4 and pick.frame >= 0:
            return pick
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"expected X,Y,W,H or X,Y,W,H@FRAME, got {text!r}")


def _track(arguments: argparse.Namespace) -> None:
    started = time.perf_counter()
    source = open_source(arguments.source, fps=arguments.fps)
    _check_picks(arguments.box, arguments.mode, source)
    check_endings(arguments.out)
    stats_file = [arguments.stats] if arguments.stats else []
    inputs = [arguments.source, Path(arguments.detector), Path(arguments.model, MANIFEST)]
    check_writable(arguments.out + stats_file, inputs)
    if stats_file and arguments.stats.suffix.lower() != ".json":
        raise InputError(f"--stats {arguments.stats} must end in .json")
    model = open_model(arguments)
    tracker = Tracker(model, mode=arguments.mode, **tracker_options(arguments))
    tracker.load_detector()
    console.print(f"running {model.bundle.name} with {model.backend}, {model.bundle.precision}")
    if arguments.mode == "unified" and not arguments.box:
        console.print("tracking what is detected; add --box X,Y,W,H to follow an object you pick")
    if arguments.mode == "sot" and (arguments.detector != "auto" or arguments.classes):
        console.print("sot mode detects nothing, so --detector and --classes have no effect")
    outputs = arguments.out
    if not outputs:
        folder = new_run_folder(arguments.source.resolve().stem)
        outputs = [folder / "tracks.mp4", folder / "tracks.jsonl"]
    stats = {
        **_follow(tracker, source, arguments.box, outputs),
        "wall_seconds": time.perf_counter() - started,
        "backend": model.backend.name,
        "device": model.backend.device,
        "precision": model.bundle.precision,
    }
    for path in stats_file:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(stats, indent=1) + "\n", encoding="utf-8")
    frames, seconds = stats["frames"], stats["wall_seconds"]
    console.print(
        f"{frames} frames, {stats['tracks']} tracks in {seconds:.1f} s: {frames / seconds:.1f} FPS "
        f"in all, {frames / stats['track_seconds']:.1f} FPS tracking"
    )
    for path in outputs + stats_file:
        print(path)


def _check_picks(picks: list[Pick], mode: Mode, source: Source) -> None:
    """Find a bad box, or a video that does not start, before any output is replaced."""
    if mode == "sot" and not picks:
        raise InputError("sot mode needs an object to follow: add --box X,Y,W,H")
    if mode == "mot" and picks:
        raise InputError("mot mode takes no --box; use --mode unified")
    last = max((pick.frame for pick in picks), default=0)
    frames = iter(source)
    first = next(frames)
    size_of(first.image)
    for pick in picks:
        picked_box(first.image, None, pick.xywh)
    count = source.frame_count or 1 + sum(1 for _ in itertools.islice(frames, last))
    if last >= count:
        raise InputError(f"a box is on frame {last}, but the last frame is {count - 1}")


def _follow(tracker: Tracker, source: Source, picks: list[Pick], outputs: list[Path]) -> dict:
    bar = progress.Progress(
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TextColumn("{task.description}"),
        progress.TimeRemainingColumn(),
        console=console,
        transient=True,
        disable=not console.is_terminal,
    )
    task = bar.add_task("", total=source.frame_count)
    frames, track_seconds, started = 0, 0.0, time.perf_counter()
    ids: set[int] = set()
    with open_outputs(outputs, fps=source.fps) as write, bar:
        for frames, frame in enumerate(source, 1):
            for pick in picks:
                if pick.frame == frame.number:
                    tracker.add_target(frame.image, xywh=pick.xywh)
            before = time.perf_counter()
            tracks = tracker.update(frame.image, time_seconds=frame.time_seconds)
            after = time.perf_counter()
            track_seconds += after - before
            write(frame, tracks)
            ids.update(tracks.ids.tolist())
            bar.update(task, advance=1, description=f"{frames / (after - started):.1f} FPS")
    return {"frames": frames, "tracks": len(ids), "track_seconds": track_seconds}
