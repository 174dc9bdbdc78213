"""Time bundles on every backend of this machine: stages, whole frames, memory and start-up."""

import argparse
import itertools
import json
import multiprocessing
import time
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, get_args

import numpy as np
import psutil

from utt_deploy import BackendError, InputError, Model
from utt_deploy.backends import FASTEST_FIRST, BackendName, Device, programs
from utt_deploy.bundle import MANIFEST
from utt_deploy.cli.command import Parser, at_least, run
from utt_deploy.evaluation.timing import (
    TimedModel,
    random_boxes,
    sample_frames,
    start_tracker,
    time_case,
)
from utt_deploy.io.outputs import check_writable
from utt_deploy.storage import SHIPPED_MODEL
from utt_deploy.tracking.inputs import check_sides
from utt_deploy.tracking.tracker import MAX_TARGETS

FRAMES = 10
# A stage with less of the frame's time is left out of the table.
SHOWN_SHARE = 0.03


def main(argv: Sequence[str] | None = None) -> int:
    parser = Parser(prog="utt-bench", description=__doc__)
    add = parser.add_argument
    add("bundles", nargs="*", default=[SHIPPED_MODEL], metavar="BUNDLE", help="one a precision")
    add("--video", type=Path, help="time on its first frames (default: a synthetic pan)")
    add("--targets", type=at_least(1), nargs="+", default=[1, 10, 50, 200], metavar="N")
    add("--heights", type=at_least(64), nargs="+", default=[480, 1080, 2160], metavar="PIXELS")
    add("--modes", type=str.lower, nargs="+", choices=["sot", "mot"], default=["sot", "mot"])
    add("--backend", type=str.lower, choices=get_args(BackendName), default="auto")
    add("--device", type=str.lower, choices=get_args(Device), default="auto")
    add("--threads", type=at_least(1))
    add("--out", type=Path, metavar="FILE.json", help="also write the figures here")
    return run(parser, _bench, argv)


def _bench(arguments: argparse.Namespace) -> None:
    check_sides(max(arguments.heights) * 16 // 9, 1)
    if max(arguments.targets) > MAX_TARGETS:
        raise InputError(f"a tracker follows at most {MAX_TARGETS} targets")
    if out := arguments.out:
        if out.suffix.lower() != ".json":
            raise InputError(f"--out {out} must end in .json")
        check_writable([out], [Path(bundle, MANIFEST) for bundle in arguments.bundles])
    sample_frames(arguments.video, 64, 1)
    results = []
    for bundle, (backend, device) in itertools.product(arguments.bundles, FASTEST_FIRST):
        if arguments.backend not in ("auto", backend) or arguments.device not in ("auto", device):
            continue
        options = {"backend": backend, "device": device, "threads": arguments.threads}
        for is_eager in [False, True] if (backend, device) == ("torch", "cuda") else [False]:
            title = f"{bundle}, {backend} on {device}" + ", eager" * is_eager
            try:
                # Each has a process of its own, and the first fills the caches.
                _in_new_process(_warm, bundle, options)
                print(f"\n{title}", flush=True)
                found = _in_new_process(_measure, bundle, options, arguments, is_eager, time.time())
            except BackendError as error:
                reason = str(error).removeprefix(f"{backend} on {device}: ")
                print(f"{title}: unavailable: {reason}", flush=True)
                break
            results.append({"bundle": bundle, **options, "eager": is_eager, **found})
    if not results:
        raise BackendError("no backend could run")
    if out:
        out.parent.mkdir(parents=True, exist_ok=True)
        out.write_text(json.dumps(results, indent=1) + "\n", encoding="utf-8")


def _in_new_process(function: Any, *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def _warm(bundle: str, options: dict) -> None:
    try:
        model = Model(bundle, **options)
    except InputError as error:
        if options["backend"] != "torch":
            raise
        raise BackendError(error) from None  # It cannot run int8, but the others can.
    frame = np.zeros((64, 64, 3), np.uint8)
    start_tracker(model, "sot", frame, random_boxes(frame, 1))


def _measure(
    bundle: str, options: dict, arguments: argparse.Namespace, is_eager: bool, started: float
) -> dict[str, Any]:
    if is_eager:
        programs.MAX_CAPTURES = -1
    model, (first,) = TimedModel(bundle, **options), sample_frames(None, 480, 1)
    start_tracker(model, "sot", first, random_boxes(first, 1))
    seconds, cases = time.time() - started, []
    print(f"{model.precision}, first frame after {seconds:.2f} s")
    print("mode height targets    mean  median     p99     MB  mean ms by stage")
    for height in arguments.heights:
        frames = sample_frames(arguments.video, height, FRAMES)
        for mode, count in itertools.product(arguments.modes, arguments.targets):
            case = time_case(model, mode, frames, count)
            held = psutil.Process().memory_info().rss - sum(frame.nbytes for frame in frames)
            cases.append(
                {"mode": mode, "height": height, "targets": count, "mb": held >> 20} | case
            )
            stages = sorted(case["stages_ms"].items(), key=lambda stage: -stage[1])
            shown = (f"{n} {ms:.2f}" for n, ms in stages if ms > SHOWN_SHARE * case["mean_ms"])
            times = (f"{case[f'{name}_ms']:7.2f}" for name in ("mean", "median", "p99"))
            figures = f"{' '.join(times)} {held >> 20:6}"
            print(f"{mode:4} {height:6} {count:7} {figures}  {', '.join(shown)}", flush=True)
    return {"precision": model.precision, "start_seconds": seconds, "cases": cases}
