"""Export a checkpoint as a bundle of ONNX graphs, checked against PyTorch."""

import argparse
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import get_args

from utt_deploy.backends import open_backend
from utt_deploy.bundle import Precision, read_bundle
from utt_deploy.cli.command import Parser, at_least, console, run
from utt_deploy.cli.recipes import recipe_options
from utt_deploy.errors import needs_extra


def main(argv: Sequence[str] | None = None) -> int:
    parser = Parser(prog="utt-export", description=__doc__)
    add = parser.add_argument
    add("--ckpt", required=True, help="a .safetensors or .pth file, or utt-nano")
    add("--out", type=Path, metavar="DIR", help="the bundle's folder (default: engines/NAME)")
    add("--precision", type=str.lower, choices=get_args(Precision), default="fp32")
    add("--calibrate", type=Path, metavar="VIDEO", help="for int8: a video like those to come")
    add("--max-views", type=at_least(1), metavar="V", help="crops in one call (default: 8, or 2)")
    add(
        "--tensorrt",
        action=argparse.BooleanOptionalAction,
        help="also build the engines for this machine's GPU",
    )
    add("--config", type=Path, metavar="FILE.toml", help="a recipe, which other options override")

    def with_recipe(arguments: argparse.Namespace) -> None:
        recipe = recipe_options(arguments.config) if arguments.config else []
        _export(parser.parse_args([*recipe, *(sys.argv[1:] if argv is None else argv)]))

    return run(parser, with_recipe, argv)


def _export(arguments: argparse.Namespace) -> None:
    tensorrt = open_backend("tensorrt", "cuda") if arguments.tensorrt else None
    with needs_extra("export", "utt-export"):
        from utt_deploy.export.tracker import export_bundle

        ending = "" if arguments.precision == "fp32" else f"-{arguments.precision}"
        out = arguments.out or Path("engines") / (Path(arguments.ckpt).stem + ending)
        options = {name: vars(arguments)[name] for name in ("precision", "calibrate", "max_views")}
        export_bundle(arguments.ckpt, out, **options)
    if tensorrt:
        bundle = read_bundle(out)
        tensorrt.load_bundle(bundle, bundle.graphs)
    # A bare "utt-nano" would name the shipped model, not this folder.
    shown = out if len(out.parts) > 1 else f"./{out}"
    console.print(f"wrote {out}; use it with: utt-track VIDEO --model {shlex.quote(str(shown))}")
