"""Train or fine-tune a model. Run the same command again to resume."""

import argparse
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import get_args

from utt_deploy.backends import Device
from utt_deploy.bundle import ViewRules
from utt_deploy.cli.command import Parser, at_least, console, run
from utt_deploy.errors import needs_extra
from utt_deploy.model.config import PRESETS, SEARCH_SIZES


def main(argv: Sequence[str] | None = None) -> int:
    parser = Parser(prog="utt-train", description=__doc__, argument_default=argparse.SUPPRESS)
    add, start = parser.add_argument, parser.add_mutually_exclusive_group().add_argument
    add(
        "data",
        type=Path,
        nargs="+",
        help="folders in the COCO, CrowdHuman, LaSOT, GOT-10k, TrackingNet or MOTChallenge layout",
    )
    add("out", type=Path, help="the run's folder")
    start("--model", type=str.lower, choices=PRESETS, help="train this anew (default: utt-nano)")
    start("--init", metavar="CKPT", help="fine-tune this checkpoint, or utt-nano")
    add("--no-imagenet", dest="imagenet", action="store_false", help="start with a random backbone")
    add("--outline", action="store_true", help="let SAM 2.1 outline objects that have only a box")
    add("--steps", type=at_least(0))
    add("--search", type=str.lower, choices=SEARCH_SIZES, help="the form of the global search")
    add("--search-steps", type=at_least(0), help="default: an eighth of the steps")
    add("--refiner-steps", type=at_least(0), help="default: a quarter of the steps")
    add("--clips", type=at_least(1), help="clips in a batch, for each process")
    add("--rate", dest="learning_rate", type=at_least(0.0), help="the peak learning rate")
    add("--seed", type=at_least(0))
    add(
        "--frame-sides",
        type=at_least(2 * ViewRules.min_side),
        nargs=2,
        metavar=("SHORT", "LONG"),
        help="the size of a whole frame for the paper's model (default: 800 1440)",
    )
    add("--device", type=str.lower, choices=get_args(Device))
    add(
        "--precision",
        type=str.lower,
        choices=["auto", "fp32", "bf16", "fp16"],
        help="default: mixed on a GPU, fp32 on a CPU",
    )
    add("--threads", type=at_least(1), default=1, help="CPU threads for the network (default: 1)")
    add("--workers", type=at_least(0), help="processes that prepare batches (default: none)")
    add("--save-every", type=at_least(1), metavar="STEPS", help="default: 250")
    return run(parser, _train, argv)


def _train(arguments: argparse.Namespace) -> None:
    with needs_extra("export", "utt-train"):
        import torch

        from utt_deploy.training.trainer import train

    options = vars(arguments)
    torch.set_num_threads(options.pop("threads"))
    weights = train(**options)
    console.print(f"export it with: utt-export --ckpt {shlex.quote(str(weights))}")
    print(weights)
