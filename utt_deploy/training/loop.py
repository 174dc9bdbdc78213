"""The training loop. Each step is seeded by its number, so a resumed run carries on exactly."""

import logging
import math
from collections import Counter
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
from safetensors.torch import load_file
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

from utt_deploy.model.checkpoint import save_model
from utt_deploy.model.config import ModelConfig
from utt_deploy.model.network import UnifiedTracker
from utt_deploy.training.losses import tracking_losses
from utt_deploy.training.scenes import SceneMaker
from utt_deploy.training.stills import Stills

IMAGENET_WEIGHTS = "timm/mobilenetv4_conv_small.e2400_r224_in1k"
CLIPS_PER_BATCH = 12
# In pixels, before the warps. They grow a box to about the size that crops give it when tracking.
OBJECT_SIZE = 32.0
# Hard clips teach what to follow. After this share of the run, calm ones teach precise boxes too.
CALM_AFTER, CALM_CLIPS = 0.32, 5
LEARNING_RATE = 2.5e-3
PRETRAINED_RATE = 6e-4
WARMUP_STEPS = 200
AVERAGE_EVERY = 10
SAVE_EVERY = 250

log = logging.getLogger(__name__)


def train(stills_folder: Path, out: Path, *, steps: int, pretrained: bool = True) -> Path:
    """Train `utt-nano` in the folder `out`, resuming if it holds a run; returns the checkpoint."""
    stills = Stills(stills_folder)
    torch.manual_seed(0)
    config = ModelConfig()
    model = UnifiedTracker(config)
    backbone = model.backbone
    if pretrained:
        _load_imagenet(torch.nn.Sequential(backbone.stride4, backbone.stride8, backbone.stride16))
        # Edge filters need no tuning, and their backward pass is a fifth of the step.
        backbone.stride4.requires_grad_(False).eval()
    model.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    optimiser = _optimiser(model)
    average = AveragedModel(model, multi_avg_fn=get_ema_multi_avg_fn(0.96), use_buffers=True)
    parts: dict[str, Any] = {"model": model, "optimiser": optimiser, "average": average}

    out.mkdir(parents=True, exist_ok=True)
    state_path, weights_path = out / "state.pt", out / f"{config.name}.safetensors"
    done = 0
    if state_path.exists():
        state = torch.load(state_path, weights_only=True)
        done = state["step"]
        for name, part in parts.items():
            part.load_state_dict(state[name])

    totals: Counter[str] = Counter()
    for step in range(done + 1, steps + 1):
        torch.manual_seed(step)
        calm_clips = CALM_CLIPS if step > CALM_AFTER * steps else 0
        batch = _batch(stills, config, np.random.default_rng(step), calm_clips)
        losses = tracking_losses(model, *batch, joint=step % 2 == 0)
        optimiser.zero_grad()
        torch.stack(list(losses.values())).sum().backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 5.0, foreach=True)
        share = min(step / WARMUP_STEPS, 0.5 + 0.5 * math.cos(math.pi * step / steps))
        for group in optimiser.param_groups:
            group["lr"] = group["peak_lr"] * share
        optimiser.step()
        totals.update({name: loss.item() for name, loss in losses.items()}, steps=1)
        if step % AVERAGE_EVERY == 0 or step == steps:
            average.update_parameters(model)
        if step % SAVE_EVERY == 0 or step == steps:
            count = totals.pop("steps")
            log.info("step %d: %s", step, {k: round(v / count, 3) for k, v in totals.items()})
            totals.clear()
            state = {name: part.state_dict() for name, part in parts.items()} | {"step": step}
            torch.save(state, out / "state.partial")
            save_model(cast(UnifiedTracker, average.module), weights_path)
            (out / "state.partial").replace(state_path)
    return weights_path


def _batch(
    stills: Stills, config: ModelConfig, rng: np.random.Generator, calm_clips: int
) -> list[torch.Tensor]:
    clips = [
        SceneMaker(stills, rng, config.crop_size, OBJECT_SIZE, calm=index < calm_clips).clip()
        for index in range(CLIPS_PER_BATCH)
    ]
    return [torch.from_numpy(np.concatenate(part)) for part in zip(*clips, strict=True)]


def _optimiser(model: UnifiedTracker) -> torch.optim.AdamW:
    groups: dict[tuple[float, float], list[torch.Tensor]] = {}
    for name, parameter in model.named_parameters():
        if parameter.requires_grad:
            rate = PRETRAINED_RATE if name.startswith("backbone.stride") else LEARNING_RATE
            groups.setdefault((rate, 0.05 if parameter.ndim > 1 else 0), []).append(parameter)
    return torch.optim.AdamW(
        [
            {"params": parameters, "peak_lr": rate, "weight_decay": decay}
            for (rate, decay), parameters in groups.items()
        ],
        betas=(0.9, 0.99),
        fused=True,
    )


def _load_imagenet(trunk: torch.nn.Module) -> None:
    """Copy the first stages of timm's classifier, whose layers run in the same order as ours."""
    from huggingface_hub import hf_hub_download

    theirs = load_file(hf_hub_download(IMAGENET_WEIGHTS, "model.safetensors"))
    layers = [("conv_stem", "bn1")]
    layers += [(f"blocks.{s}.{b}.conv", f"blocks.{s}.{b}.bn1") for s in (0, 1) for b in (0, 1)]
    for block in range(6):
        for part in ("dw_start", "pw_exp", "dw_mid", "pw_proj"):
            if f"blocks.2.{block}.{part}.conv.weight" in theirs:
                layers.append((f"blocks.2.{block}.{part}.conv", f"blocks.2.{block}.{part}.bn"))
    names = (name for pair in layers for name in pair)
    ours = (m for m in trunk.modules() if isinstance(m, torch.nn.Conv2d | torch.nn.BatchNorm2d))
    for name, module in zip(names, ours, strict=True):
        module.load_state_dict({key: theirs[f"{name}.{key}"] for key in module.state_dict()})
