"""Exporting a checkpoint as a bundle."""

import inspect
import logging
from pathlib import Path

import torch

from utt_deploy.bundle import (
    GRAPHS,
    MANIFEST,
    WEIGHTS,
    Bundle,
    GraphFile,
    ShapeRange,
    ViewRules,
    is_bundle,
)
from utt_deploy.errors import InputError
from utt_deploy.export.onnx_file import write_onnx
from utt_deploy.export.verify import check_operators, check_parity
from utt_deploy.model.checkpoint import load_model, save_model
from utt_deploy.model.config import ModelConfig
from utt_deploy.model.graphs import NetworkPart, split_network
from utt_deploy.storage import SHIPPED_MODEL, SHIPPED_WEIGHTS, file_sha256, staged

# The backbone halves its input four times and doubles it once.
SIDE_MULTIPLE = 16
MAX_SIDE, MAX_VIEWS, MAX_TARGETS = 768, 8, 128

log = logging.getLogger(__name__)


def export_bundle(checkpoint: str | Path, out: str | Path) -> Path:
    """Export a checkpoint file, or "utt-nano", to the folder `out`, and check it against PyTorch.

    An earlier bundle at `out` is replaced, but only by one that passed the checks.
    """
    path = SHIPPED_WEIGHTS if str(checkpoint).lower() == SHIPPED_MODEL else Path(checkpoint)
    out = Path(out)
    network = load_model(path)
    _check_replaceable(out)
    config, parts = network.config, split_network(network)
    views = ViewRules(
        config.crop_size,
        config.crop_context,
        config.pool_context,
        SIDE_MULTIPLE,
        MAX_SIDE,
        MAX_VIEWS,
        MAX_TARGETS,
    )
    with staged(out) as folder:
        folder.mkdir()
        graphs = {name: _export(name, part, config, folder) for name, part in parts.items()}
        bundle = Bundle(folder, config.name, "fp32", views, graphs)
        check_parity(bundle, parts)
        save_model(network, folder / WEIGHTS)
        bundle.write_manifest()
    return out


def _check_replaceable(out: Path) -> None:
    if not out.exists():
        return
    if not out.is_dir():
        raise InputError(f"{out} is a file; a bundle is a folder")
    names = {child.name for child in out.iterdir()}
    foreign = names - {MANIFEST, WEIGHTS, *(f"{name}.onnx" for name in GRAPHS)}
    if foreign or (names and not is_bundle(out)):
        raise InputError(
            f"{out} holds {min(foreign or names)}, which is not part of a bundle and would be "
            "lost; choose an empty or new folder"
        )


def _export(name: str, part: NetworkPart, config: ModelConfig, folder: Path) -> GraphFile:
    log.info("exporting %s", name)
    inputs = list(inspect.signature(part.forward).parameters)

    def shapes(views: int, targets: int, height: int, width: int) -> dict[str, list[int]]:
        every = {
            "images": [views, height, width, 3],
            "features": [views, height // config.stride, width // config.stride, config.width],
            "targets": [views, targets, config.tokens, config.width],
            "boxes": [views, targets, 4],
        }
        return {key: every[key] for key in inputs}

    # No size is 1 or equal to another, or the tracer would take it for a constant.
    example = {
        key: torch.ones(shape, dtype=torch.uint8 if key == "images" else torch.float32)
        for key, shape in shapes(3, 7, 96, 176).items()
    }
    axes = {
        "images": {0: "V", 1: "H", 2: "W"},
        "features": {0: "V", 1: "h", 2: "w"},
        "targets": {0: "V", 1: "N"},
        "boxes": {0: "V", 1: "N"},
    }
    path = folder / f"{name}.onnx"
    check_operators(name, write_onnx(part, example, axes, part.outputs, path))

    crop = config.crop_size
    # The decoder keeps a whole map for each target, so it is only given crops.
    longest = crop if name == "decoder" else MAX_SIDE
    smallest = shapes(1, 1, 2 * SIDE_MULTIPLE, 2 * SIDE_MULTIPLE)
    usual, largest = shapes(1, 1, crop, crop), shapes(MAX_VIEWS, MAX_TARGETS, longest, longest)
    ranges = {key: ShapeRange(smallest[key], usual[key], largest[key]) for key in inputs}
    return GraphFile(path, file_sha256(path), ranges, list(part.outputs))
