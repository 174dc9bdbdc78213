"""Track picked objects, detected objects, or both, in videos, folders and live streams."""

import argparse
import math
import re
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import get_args

from rich import progress

from utt_deploy import Frame, InputError, Model, Tracker, Viewer
from utt_deploy.cli.batch import track_many
from utt_deploy.cli.command import Parser, at_least, console, new_run_folder, run
from utt_deploy.cli.track_checks import check_outputs, describe, describe_tracker
from utt_deploy.cli.tracker_options import add_tracker_options, model_options, tracker_options
from utt_deploy.io.frames import Source
from utt_deploy.runs.following import Outputs, Pick, Settings, follow
from utt_deploy.runs.planning import LOCAL_CLUSTER, PLACEHOLDER, name_of, videos_in
from utt_deploy.tracking.inputs import DEFAULT_FPS
from utt_deploy.tracking.tracker import Mode


def main(argv: Sequence[str] | None = None) -> int:
    parser = Parser(prog="utt-track", description=__doc__)
    # Without this, argparse takes the box "-5,10,40,40" for an option.
    parser._negative_number_matcher = re.compile(r"-\.?\d")
    add = parser.add_argument
    add(
        "sources",
        nargs="+",
        metavar="SOURCE",
        help="a video, a folder of images or of videos, a .txt list, an rtsp:// or http:// URL, "
        "a webcam's number, or csi://0",
    )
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
        help=".mp4, .txt (MOTChallenge), .csv or .jsonl; may be repeated, and {name} stands for "
        "each source (default: a video and JSON Lines in a new folder under runs/)",
    )
    add("--stats", type=Path, metavar="FILE.json", help="write counts and timings")
    add("--show", action="store_true", help="open a window, in which you can pick targets")
    add("--frames", type=at_least(1), metavar="N", help="stop after this many frames")
    add(
        "--give-up",
        type=at_least(0.0),
        default=math.inf,
        metavar="SECONDS",
        help="stop reconnecting to a live source after this long (default: never)",
    )
    add(
        "--ray",
        nargs="?",
        const=LOCAL_CLUSTER,
        metavar="ADDRESS",
        help="spread the videos over a Ray cluster (default: one on this machine)",
    )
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
    if arguments.mode == "sot" and not (arguments.box or arguments.show):
        raise InputError("sot mode needs an object to follow: add --box X,Y,W,H, or --show")
    if arguments.mode == "mot" and arguments.box:
        raise InputError("mot mode takes no --box; use --mode unified")
    settings = Settings(
        model_options(arguments),
        tracker_options(arguments) | {"mode": arguments.mode},
        arguments.box,
        arguments.fps,
        arguments.frames,
        arguments.give_up,
    )
    outputs = Outputs(arguments.out, arguments.stats)
    groups = {source: videos_in(source) for source in arguments.sources}
    if len(groups) == 1 and not any(groups.values()) and not arguments.ray:
        _track_one(arguments.sources[0], settings, outputs, show=arguments.show)
    elif arguments.show:
        raise InputError("--show takes one source, and no --ray")
    else:
        track_many(groups, settings, outputs, arguments.ray)


def _track_one(name: str, settings: Settings, pattern: Outputs, *, show: bool) -> None:
    started, source = time.perf_counter(), settings.open(name)
    paths = [Path(str(path).replace(PLACEHOLDER, name_of(name))) for path in pattern.paths]
    outputs = Outputs(paths[: len(pattern.results)], pattern.stats and paths[-1])
    check_outputs([outputs], [name], settings)
    tracker = settings.new_tracker(Model(**settings.model), live=source.is_live)
    with ExitStack() as stack:
        watch: Callable[[Frame], bool]
        if show:
            is_idle = tracker.mode == "sot" and not settings.picks and not source.is_live
            viewer = Viewer(tracker, paced=not source.is_live, paused=is_idle)
            watch = stack.enter_context(viewer).show
        else:
            watch = stack.enter_context(_progress(source, settings.max_frames))
        _introduce(tracker, settings, show=show)
        if not outputs.results:
            outputs = outputs.within(new_run_folder(name_of(name)))
        stats = follow(source, tracker, settings, outputs, watch, started)
    console.print(describe(stats))
    for path in outputs.paths:
        print(path)


def _introduce(tracker: Tracker, settings: Settings, *, show: bool) -> None:
    options = settings.tracker
    console.print(describe_tracker(tracker))
    if tracker.mode == "unified" and not (settings.picks or show):
        console.print("tracking what is detected; add --box X,Y,W,H to follow an object you pick")
    if tracker.mode == "sot" and (options["detector"] != "auto" or options["classes"]):
        console.print("sot mode detects nothing, so --detector and --classes have no effect")


@contextmanager
def _progress(source: Source, max_frames: int | None) -> Iterator[Callable[[Frame], bool]]:
    bar = progress.Progress(
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TextColumn("{task.description}"),
        progress.TimeRemainingColumn(),
        console=console,
        transient=True,
        disable=not console.is_terminal,
    )
    total = min(filter(None, (source.frame_count, max_frames)), default=None)
    task, started = bar.add_task("", total=total), time.perf_counter()

    def advance(frame: Frame) -> bool:
        text = f"{(frame.number + 1) / (time.perf_counter() - started):.1f} FPS"
        bar.update(
            task, advance=1, description=text + f", {source.dropped} dropped" * source.is_live
        )
        return True

    with bar:
        yield advance
