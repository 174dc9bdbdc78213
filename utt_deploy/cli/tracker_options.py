"""The options that `utt-track` and `utt-eval` share."""

import argparse
from typing import Any, get_args

from utt_deploy.backends import BackendName, Device
from utt_deploy.detectors.schedule import DEFAULT_DETECTOR
from utt_deploy.storage import SHIPPED_MODEL
from utt_deploy.tracking.finder import Search
from utt_deploy.tracking.tracker import Policy


def add_tracker_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--detector",
        default="auto",
        help="a Hugging Face id or folder, a YOLOX or Ultralytics .onnx, a det.txt, or builtin "
        f"(default: the model's own if it has one, else {DEFAULT_DETECTOR})",
    )
    add(
        "--detect-every",
        type=int,
        metavar="K",
        help="run the detector on every K-th frame "
        "(default: 10, or up to 15 for DETR on a CPU; 3 for .onnx; 1 for det.txt and builtin)",
    )
    add("--classes", metavar="A,B", help="track only these classes")
    add(
        "--policy",
        type=str.lower,
        choices=get_args(Policy),
        default="default",
        help="paper crops and associates as the paper's authors do",
    )
    add(
        "--search",
        type=str.lower,
        choices=get_args(Search),
        default="lost",
        help="when to look for a picked target in the whole frame (default: while it is lost)",
    )
    add("--model", default=SHIPPED_MODEL, metavar="BUNDLE", help="a folder made by utt-export")
    add("--backend", type=str.lower, choices=get_args(BackendName), default="auto")
    add("--device", type=str.lower, choices=get_args(Device), default="auto")
    add("--threads", type=int, help="CPU threads for the networks (default: the cores, up to 8)")


def model_options(arguments: argparse.Namespace) -> dict[str, Any]:
    names = ("backend", "device", "threads")
    return {"bundle": arguments.model} | {name: vars(arguments)[name] for name in names}


def tracker_options(arguments: argparse.Namespace) -> dict[str, Any]:
    names = ("detector", "detect_every", "classes", "policy", "search")
    return {name: vars(arguments)[name] for name in names}
