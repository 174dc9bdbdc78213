"""From data sets and settings to a checkpoint."""

import logging
import math
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path

import torch
from torch import nn

from utt_deploy.datasets.photos import find_label_file, read_photos
from utt_deploy.datasets.sequences import find_sequences
from utt_deploy.errors import InputError
from utt_deploy.model.checkpoint import build_model, load_model
from utt_deploy.model.config import PRESETS, SEARCH_SIZES, PaperConfig
from utt_deploy.model.nano import NanoTracker
from utt_deploy.model.network import UnifiedTracker
from utt_deploy.model.paper import PaperTracker
from utt_deploy.storage import SHIPPED_MODEL, locked, short_hash
from utt_deploy.training.clips import ClipSource
from utt_deploy.training.footage import Footage
from utt_deploy.training.machine import Machine, open_machine
from utt_deploy.training.nano_objective import NanoObjective
from utt_deploy.training.outlines import with_outlines
from utt_deploy.training.paper_objective import PaperObjective
from utt_deploy.training.pretrained import load_imagenet
from utt_deploy.training.recipe import REFINER_SHARE, SEARCH_SHARE, default_recipe
from utt_deploy.training.stages import STATE, Stages
from utt_deploy.training.still_clips import StillClips
from utt_deploy.training.stills import Stills

OUTLINES = "outlines.sqlite"

log = logging.getLogger(__name__)


def train(
    data: Sequence[Path],
    out: Path,
    *,
    model: str = SHIPPED_MODEL,
    init: str | Path | None = None,
    imagenet: bool = True,
    outline: bool = False,
    frame_sides: Sequence[int] | None = None,
    search: str | None = None,
    search_steps: int | None = None,
    refiner_steps: int | None = None,
    device: str = "auto",
    precision: str = "auto",
    workers: int = 0,
    save_every: int = 250,
    **recipe_changes: float,
) -> Path:
    """Train in the folder `out`, resuming the run that it holds; returns the checkpoint.

    The arguments are the options of `utt-train`, and the fields of a `Recipe`.
    """
    _check_folder(out)
    with open_machine(device, precision) as machine:
        if machine.rank:
            logging.getLogger("utt_deploy").setLevel(logging.WARNING)
        sources, contents = zip(*(_open(path, out, outline, machine) for path in data), strict=True)
        start = load_model(init) if init else None
        config = replace(start.config, search=None, refiner=False) if start else PRESETS[model]
        recipe = replace(default_recipe(config, is_fine_tuning=bool(start)), **recipe_changes)  # type: ignore[arg-type]
        if not recipe.steps and not (start and (search_steps or refiner_steps)):
            raise InputError("with no --steps, give --init, and --search-steps or --refiner-steps")
        has_stills = any(isinstance(source, StillClips) for source in sources)
        if isinstance(config, PaperConfig):
            if search or search_steps or refiner_steps:
                raise InputError(
                    f"{config.name} has no presence score, which a search and a refiner need"
                )
            search_steps = refiner_steps = 0
            config = _fitted(config, sources, frame_sides, is_trained=bool(start))
        elif frame_sides:
            raise InputError(f"{config.name} never sees a whole frame, so it has no frame size")
        if refiner_steps and not has_stills:
            raise InputError("the refiner learns only from photographs, and the data has none")
        torch.manual_seed(recipe.seed)
        network = build_model(config)
        if start:
            _take_weights(network, start)
        elif imagenet and not (out / STATE).exists():
            load_imagenet(network)
        settings = asdict(recipe) | {
            "model": short_hash(config),
            "start": "a checkpoint" if start else "ImageNet" if imagenet else "random weights",
            "data": short_hash(contents),
            "processes": machine.processes,
        }
        del settings["steps"]
        log.info("training %s on %s, %s", config.name, machine.device, machine.precision)
        objective = _objective(network, is_trained=bool(start) or imagenet)
        stages = Stages(sources, recipe, start, machine, out, settings, workers, save_every)
        checkpoint = stages.train_tracker(objective)
        sizes = SEARCH_SIZES[search] if search else start.config.search if start else None
        if search_steps is None:
            search_steps = math.ceil(SEARCH_SHARE * recipe.steps) if sizes or not start else 0
        if search_steps:
            stages.train_search(sizes or SEARCH_SIZES["nano"], search_steps)
        if refiner_steps is None:
            refiner_steps = math.ceil(REFINER_SHARE * recipe.steps) * (has_stills and not start)
        if refiner_steps or (start and start.config.refiner):
            stages.train_refiner(refiner_steps)
        return checkpoint


def _check_folder(out: Path) -> None:
    if out.exists() and not (out / STATE).exists() and not any(out.glob("*-after-*.pt")):
        names = [path.name for path in out.iterdir()] if out.is_dir() else [out.name]
        # A run that was killed at its first save leaves only hidden folders or its outlines.
        if foreign := [name for name in names if not name.startswith((".", OUTLINES))]:
            raise InputError(f"{out} is not a run's folder ({min(foreign)}); give a new one last")


def _open(path: Path, out: Path, outline: bool, machine: Machine) -> tuple[ClipSource, object]:
    """A data set, and what identifies its content wherever it is stored."""
    if label_file := find_label_file(path):
        photos = read_photos(label_file)
        if outline:
            with locked(out / OUTLINES), machine.autocast():
                photos = list(with_outlines(photos, out / OUTLINES, machine.device))
        stills = Stills(photos)
        if not stills.things:
            raise InputError(f"{label_file} has no object large enough to track")
        outlined = sum(thing.segmented for thing in stills.things)
        counts = len(photos), len(stills.things), outlined
        log.info("%s: %d photographs, %d objects, %d with outlines", path, *counts)
        return StillClips(stills), ([photo.name for photo in photos], counts)
    sequences = [one for one in find_sequences(path, "training") if one.truth.is_file()]
    if not sequences:
        raise InputError(
            f"{path} has no labels in the COCO, CrowdHuman, LaSOT, GOT-10k, TrackingNet or "
            "MOTChallenge layout"
        )
    for sequence in sequences:
        if not sequence.frames.exists():
            raise InputError(f"{sequence.frames} does not exist; unpack the frames there")
    log.info("%s: %d sequences", path, len(sequences))
    return Footage(sequences), [sequence.name for sequence in sequences]


def _fitted(
    config: PaperConfig,
    sources: Sequence[ClipSource],
    frame_sides: Sequence[int] | None,
    *,
    is_trained: bool,
) -> PaperConfig:
    """The config with the data's classes, unless a trained detector already has them all."""
    if frame_sides:
        config = replace(
            config, frame_short_side=min(frame_sides), frame_long_side=max(frame_sides)
        )
    names = sorted({name for source in sources for name in source.categories})
    if not names:
        log.warning("no data set labels whole frames, so the detection head is not trained")
    elif not (is_trained and set(names) <= set(config.labels)):
        log.info("the detection head starts anew on %d classes", len(names))
        return replace(config, classes=len(names), class_names=names)
    return config


def _take_weights(network: UnifiedTracker, start: UnifiedTracker) -> None:
    later_parts = ("search.", "refiner.")
    weights = {
        key: one for key, one in start.state_dict().items() if not key.startswith(later_parts)
    }
    if getattr(network.config, "labels", None) != getattr(start.config, "labels", None):
        weights |= {key: new for key, new in network.state_dict().items() if "class_head" in key}
    network.load_state_dict(weights)


def _objective(network: UnifiedTracker, *, is_trained: bool) -> nn.Module:
    if isinstance(network, PaperTracker):
        # Its batches are too small to give good statistics.
        network.backbone.train(not is_trained)
        return PaperObjective(network)
    assert isinstance(network, NanoTracker)
    if is_trained:  # Edge filters need no tuning, and their backward pass is a fifth of a step.
        network.backbone.stride4.requires_grad_(False).eval()
    return NanoObjective(network)
