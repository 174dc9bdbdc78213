"""Saving and loading weights. Loading never runs code from the file."""

import json
from dataclasses import asdict
from pathlib import Path

import torch
from safetensors import safe_open
from safetensors.torch import save

from utt_deploy.errors import InputError
from utt_deploy.model.config import ModelConfig
from utt_deploy.model.network import UnifiedTracker
from utt_deploy.storage import staged

METADATA_KEY = "utt_deploy"
VERSION = 1


def save_model(model: UnifiedTracker, path: Path) -> None:
    """Write weights and config as one safetensors file."""
    tensors = {name: tensor.contiguous() for name, tensor in model.state_dict().items()}
    header = json.dumps({"version": VERSION, "config": asdict(model.config)})
    with staged(path) as partial:
        partial.write_bytes(save(tensors, {METADATA_KEY: header}))


def load_model(path: Path) -> UnifiedTracker:
    """Read a safetensors or `torch.save` file. One that has no config is taken for `utt-nano`."""
    if not path.is_file():
        raise InputError(f"{path} is not a checkpoint: there is no such file")
    try:
        tensors, header = _read(path)
        version = header["version"]
        model = UnifiedTracker(ModelConfig(**header["config"])) if version == VERSION else None
    except Exception as error:  # The unpickler fails in many ways on a foreign file.
        raise InputError(
            f"{path} is not a checkpoint: expected safetensors, or a PyTorch file that holds "
            f"only tensors ({type(error).__name__})"
        ) from error
    if model is None:
        raise InputError(f"{path} has checkpoint version {version}; this release reads {VERSION}")
    expected = model.state_dict()
    shared = expected.keys() & tensors.keys()
    faults = {
        "missing": expected.keys() - shared,
        "surplus": tensors.keys() - shared,
        "of the wrong shape": {key for key in shared if tensors[key].shape != expected[key].shape},
        "not finite": {key for key in shared if not tensors[key].isfinite().all()},
    }
    if listed := [_listing(keys, fault) for fault, keys in faults.items() if keys]:
        raise InputError(f"{path} is not a {model.config.name} checkpoint: {'; '.join(listed)}")
    model.load_state_dict(tensors)
    return model.eval()


def _read(path: Path) -> tuple[dict[str, torch.Tensor], dict]:
    header = {"version": VERSION, "config": {}}
    with path.open("rb") as file:
        is_safetensors = file.read(9)[8:] == b"{"
    if is_safetensors:
        with safe_open(path, "pt") as stored:
            state = {key: stored.get_tensor(key) for key in stored.keys()}  # noqa: SIM118
            if METADATA_KEY in (stored.metadata() or {}):
                header = json.loads(stored.metadata()[METADATA_KEY])
    else:
        state = torch.load(path, map_location="cpu", weights_only=True)
        state = state.get("model", state)
    return {key.removeprefix("module."): value.detach() for key, value in state.items()}, header


def _listing(keys: set[str], fault: str) -> str:
    return f"{len(keys)} keys {fault} ({', '.join(sorted(keys)[:3])}{', ...' * (len(keys) > 3)})"
