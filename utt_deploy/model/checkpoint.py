"""Saving and loading weights. Loading never runs code from the file."""

import json
from collections.abc import Collection
from dataclasses import asdict
from pathlib import Path

import torch
from safetensors import safe_open
from safetensors.torch import save_file

from utt_deploy.errors import InputError
from utt_deploy.model import authors
from utt_deploy.model.config import ModelConfig, PaperConfig, SearchConfig, config_from
from utt_deploy.model.nano import NanoTracker
from utt_deploy.model.network import UnifiedTracker
from utt_deploy.model.paper import PaperTracker
from utt_deploy.storage import SHIPPED_MODEL, SHIPPED_WEIGHTS, staged

METADATA_KEY = "utt_deploy"
VERSION = 1
WRAPPER_KEYS = ("model", "state_dict")
LISTED_KEYS = 8


def build_model(config: ModelConfig) -> UnifiedTracker:
    return PaperTracker(config) if isinstance(config, PaperConfig) else NanoTracker(config)


def save_model(model: UnifiedTracker, path: Path) -> None:
    """Write weights and config as one safetensors file."""
    tensors = {name: tensor.contiguous() for name, tensor in model.state_dict().items()}
    header = json.dumps({"version": VERSION, "config": asdict(model.config)})
    with staged(path) as partial:
        partial.touch()
        # The library would make the file private to its owner.
        mode = partial.stat().st_mode
        save_file(tensors, partial, {METADATA_KEY: header})
        partial.chmod(mode)


def load_model(source: str | Path) -> UnifiedTracker:
    """Read "utt-nano", or a safetensors or `torch.save` file of ours or of the paper's authors."""
    is_shipped = isinstance(source, str) and source.lower() == SHIPPED_MODEL
    path = SHIPPED_WEIGHTS if is_shipped else Path(source)
    if not path.is_file():
        raise InputError(f"{path} is not a checkpoint: there is no such file")
    try:
        tensors, header = _read(path)
        if header and header["version"] != VERSION:
            raise InputError(
                f"{path} has checkpoint version {header['version']}; this release reads {VERSION}"
            )
        if is_authors := authors.is_authors(tensors):
            tensors = authors.without_spares(tensors)
        search = SearchConfig() if "search.default_queries" in tensors else None
        nano = ModelConfig(search=search, refiner="refiner.places" in tensors)
        guess = authors.infer_config(tensors) if is_authors else nano
        # Without memory of its own, the model takes the file's tensors as they are.
        with torch.device("meta"):
            model = build_model(config_from(header["config"]) if header else guess)
    except InputError:
        raise
    except Exception as error:  # The unpickler fails in many ways on a foreign file.
        raise InputError(
            f"{path} is not a checkpoint: expected safetensors, or a PyTorch file that holds "
            f"only tensors ({type(error).__name__})"
        ) from error
    blanks = model.state_dict()
    stored_as = {key: authors.authors_key(key) if is_authors else key for key in blanks}
    if faults := _faults(tensors, {stored_as[key]: blank for key, blank in blanks.items()}):
        raise InputError(f"{path} is not a {model.config.name} checkpoint: {'; '.join(faults)}")
    state = {key: tensors[stored_as[key]].to(blank.dtype) for key, blank in blanks.items()}
    model.load_state_dict(state, assign=True)
    return model.eval()


def _read(path: Path) -> tuple[dict[str, torch.Tensor], dict | None]:
    header = None
    with path.open("rb") as file:
        is_safetensors = file.read(9)[8:] == b"{"
        file.seek(0)
        if is_safetensors:
            with safe_open(path, "pt") as stored:
                state = {key: stored.get_tensor(key) for key in stored.keys()}  # noqa: SIM118
                if METADATA_KEY in (stored.metadata() or {}):
                    header = json.loads(stored.metadata()[METADATA_KEY])
        else:
            state = torch.load(file, map_location="cpu", weights_only=True)
            state = next((state[key] for key in WRAPPER_KEYS if key in state), state)
    return {key.removeprefix("module."): value.detach() for key, value in state.items()}, header


def _faults(tensors: dict[str, torch.Tensor], expected: dict[str, torch.Tensor]) -> list[str]:
    shared = expected.keys() & tensors.keys()
    faults = {
        "missing": expected.keys() - shared,
        "surplus": tensors.keys() - shared,
        "of the wrong shape": {key for key in shared if tensors[key].shape != expected[key].shape},
        "not finite": {
            key for key in shared if not tensors[key].sum(dtype=torch.double).isfinite()
        },
    }
    return [_listing(keys, fault) for fault, keys in faults.items() if keys]


def _listing(keys: Collection[str], fault: str) -> str:
    more = ", ..." * (len(keys) > LISTED_KEYS)
    return f"{len(keys)} keys {fault} ({', '.join(sorted(keys)[:LISTED_KEYS])}{more})"
