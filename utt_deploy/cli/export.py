"""Export a checkpoint as a bundle of ONNX graphs, checked against PyTorch."""

import argparse
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import get_args

from utt_deploy.backends import open_backend
from utt_deploy.bundle import Precision, read_bundle
from utt_deploy.cli.command import Parser, console, run
from utt_deploy.errors import needs_extra


def main(argv: Sequence[str] | None = None) -> int:
    parser = Parser(prog="utt-export", description=__doc__)
    add = parser.add_argument
    add("--ckpt", required=True, help="a .safetensors or .pth file, or utt-nano")
    add("--out", type=Path, metavar="DIR", help="the bundle's folder (default: engines/NAME)")
    add("--precision", type=str.lower, choices=get_args(Precision), default="fp32")
    add("--calibrate", type=Path, metavar="VIDEO", help="for int8: a video like those to come")
    add("--tensorrt", action="store_true", help="also build the engines for this machine's GPU")
    return run(parser, _export, argv)


def _export(arguments: argparse.Namespace) -> None:
    tensorrt = open_backend("tensorrt", "cuda") if arguments.tensorrt else None
    with needs_extra("export", "utt-export"):
        from utt_deploy.export.tracker import export_bundle

        ending = "" if arguments.precision == "fp32" else f"-{arguments.precision}"
        out = arguments.out or Path("engines") / (Path(arguments.ckpt).stem + ending)
        export_bundle(
            arguments.ckpt, out, precision=arguments.precision, calibrate=arguments.calibrate
        )
    if tensorrt:
        bundle = read_bundle(out)
        tensorrt.load_bundle(bundle, bundle.graphs)
    # A bare "utt-nano" would name the shipped model, not this folder.
    shown = out if len(out.parts) > 1 else f"./{out}"
    console.print(f"wrote {out}; use it with: utt-track VIDEO --model {shlex.quote(str(shown))}")
