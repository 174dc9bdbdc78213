"""Exporting a checkpoint as a bundle."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import get_args

import onnx_ir as ir
import torch

from utt_deploy.bundle import (
    CROPPER,
    DETECTION_GRAPHS,
    MANIFEST,
    REFINER,
    SEARCH_GRAPHS,
    TRACKING_GRAPHS,
    WEIGHTS,
    Bundle,
    GraphFile,
    Precision,
    is_bundle,
)
from utt_deploy.errors import InputError
from utt_deploy.export import samples
from utt_deploy.export.onnx_file import write_onnx
from utt_deploy.export.precision import lower_precision
from utt_deploy.export.shapes import BYTE_INPUTS, GraphShapes
from utt_deploy.export.verify import (
    check_operators,
    check_parity,
    report_deviation,
    with_references,
)
from utt_deploy.model.checkpoint import load_model, save_model
from utt_deploy.model.config import PaperConfig
from utt_deploy.model.graphs import NetworkPart, split_network
from utt_deploy.storage import file_sha256, staged

log = logging.getLogger(__name__)


def export_bundle(
    checkpoint: str | Path,
    out: str | Path,
    *,
    precision: Precision = "fp32",
    calibrate: str | Path | None = None,
    max_views: int | None = None,
) -> Path:
    """Export a checkpoint file, or "utt-nano", to the folder `out`, and check it against PyTorch.

    int8 takes its ranges from the video `calibrate`. An earlier bundle at `out` is replaced, but
    only by one that passed the checks.
    """
    if precision not in get_args(Precision):
        raise InputError(f"expected one of {', '.join(get_args(Precision))}, got {precision!r}")
    if (precision == "int8") != (calibrate is not None):
        raise InputError("int8, and no other precision, needs --calibrate with a typical video")
    out = Path(out)
    _check_replaceable(out)
    frames = samples.spread_frames(Path(calibrate)) if calibrate else None
    network = load_model(checkpoint)
    config, parts = network.config, split_network(network)
    labels = config.labels if isinstance(config, PaperConfig) else []
    with staged(out) as folder:
        folder.mkdir()
        graphs = {name: export_graph(name, part, folder, max_views) for name, part in parts.items()}
        views = replace(config.views, max_views=max_views or config.views.max_views)
        bundle = Bundle(folder, config.name, precision, views, graphs, labels)
        check_parity(bundle, parts)
        if precision != "int8":
            save_model(network, folder / WEIGHTS)
        if precision != "fp32":
            *calibration, held_out = samples.typical_tensors(parts, bundle.views, frames)
            log.info("converting to %s", precision)
            graphs = {n: lower_precision(one, precision, calibration) for n, one in graphs.items()}
            bundle = replace(bundle, graphs=graphs)
            report_deviation(bundle, held_out)
        with_references(bundle, parts).write_manifest()
    return out


def _check_replaceable(out: Path) -> None:
    if not out.exists():
        return
    if not out.is_dir():
        raise InputError(f"{out} is a file; a bundle is a folder")
    names = {child.name for child in out.iterdir()}
    graphs = (*TRACKING_GRAPHS, *DETECTION_GRAPHS, *SEARCH_GRAPHS, REFINER, CROPPER)
    ours = (name + ending for name in graphs for ending in (".onnx", ".npz"))
    foreign = names - {MANIFEST, WEIGHTS, *ours}
    if foreign or (names and not is_bundle(out)):
        raise InputError(
            f"{out} holds {min(foreign or names)}, which is not part of a bundle and would be "
            "lost; choose an empty or new folder"
        )


def export_graph(
    name: str, part: NetworkPart, folder: Path, max_views: int | None = None
) -> GraphFile:
    log.info("exporting %s", name)
    shapes = GraphShapes(name, part, max_views)
    example = {
        key: torch.ones(shape, dtype=torch.uint8 if key in BYTE_INPUTS else torch.float32)
        for key, shape in shapes.example().items()
    }
    path = folder / f"{name}.onnx"
    proto = write_onnx(part, example, shapes.dynamic_axes(), part.outputs, path)
    check_operators(name, ir.from_proto(proto))
    return GraphFile(
        path, file_sha256(path), shapes.ranges(), list(part.outputs), sums_rows=name == "detector"
    )
