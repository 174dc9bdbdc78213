"""The training loop. Each step is seeded by its number, so a resumed run carries on exactly."""

import logging
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

from utt_deploy.errors import BackendError, InputError
from utt_deploy.model.checkpoint import save_model
from utt_deploy.model.network import UnifiedTracker
from utt_deploy.storage import staged
from utt_deploy.training.batches import is_mot_step
from utt_deploy.training.machine import Machine
from utt_deploy.training.optimisers import build_optimisers
from utt_deploy.training.recipe import Recipe

MAX_GRADIENT_NORM = 5.0
AVERAGE_EVERY, AVERAGE_DECAY = 10, 0.96

log = logging.getLogger(__name__)


class Run:
    """The state of a run in the file `state`, taken up from there if it has been saved.

    `settings` holds whatever has to stay the same for a run to be resumed.
    """

    def __init__(
        self,
        objective: nn.Module,
        recipe: Recipe,
        machine: Machine,
        state: Path,
        settings: dict[str, Any],
    ) -> None:
        self.recipe, self.machine, self.state, self.settings = recipe, machine, state, settings
        self.objective = objective.to(machine.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.network = cast(UnifiedTracker, objective.network)
        # A short run would otherwise keep much of its first step.
        decay = min(AVERAGE_DECAY, max(1 - 10 * AVERAGE_EVERY / max(recipe.steps, 1), 0))
        self.average = AveragedModel(
            self.network, multi_avg_fn=get_ema_multi_avg_fn(decay), use_buffers=True
        )
        self.optimisers = build_optimisers(objective, muon=bool(objective.uses_muon))
        self.scaler = torch.amp.GradScaler(machine.device.type, enabled=machine.precision == "fp16")
        self.step, self.weights = 0, state.with_name(f"{self.network.config.name}.safetensors")
        if state.exists():
            self._resume()

    def train(self, batches: Iterable[dict[str, Tensor]], save_every: int) -> None:
        """Take one step for each batch."""
        objective = self.machine.share(self.objective)
        totals: Counter[str] = Counter()
        counts: Counter[str] = Counter()
        for batch in batches:
            losses = self._learn(objective, batch)
            totals.update(losses)
            counts.update(losses.keys())
            is_last = self.step == self.recipe.steps
            if self.step % AVERAGE_EVERY == 0 or is_last or not self.average.n_averaged:
                self.average.update_parameters(self.network)
            if (self.step % save_every == 0 or is_last) and self.machine.rank == 0:
                self._save()
                means = ", ".join(f"{name} {totals[name] / counts[name]:.3f}" for name in counts)
                log.info("step %d of %d: %s", self.step, self.recipe.steps, means)
                totals, counts = Counter(), Counter()

    def _learn(self, objective: nn.Module, batch: dict[str, Tensor]) -> dict[str, float]:
        machine, recipe = self.machine, self.recipe
        self.step += 1
        seeds = np.random.SeedSequence([recipe.seed, self.step, machine.rank])
        torch.manual_seed(seeds.generate_state(1)[0])
        with machine.autocast():
            batch = {
                name: part.to(machine.device, non_blocking=True) for name, part in batch.items()
            }
            losses = objective(batch, joint=is_mot_step(self.step))
        total = torch.stack(list(losses.values())).sum()
        if not total.isfinite():
            raise BackendError(f"the loss at step {self.step} is not finite; try a lower --rate")
        self.objective.zero_grad()
        self.scaler.scale(total).backward()
        for optimiser in self.optimisers:
            self.scaler.unscale_(optimiser)
        nn.utils.clip_grad_norm_(self.objective.parameters(), MAX_GRADIENT_NORM, foreach=True)
        for optimiser in self.optimisers:
            for group in optimiser.param_groups:
                group["lr"] = recipe.learning_rate * group["share"] * recipe.rate_share(self.step)
            self.scaler.step(optimiser)
        self.scaler.update()
        return {name: loss.item() for name, loss in losses.items()}

    def _parts(self) -> list[Any]:
        return [self.objective, self.average, self.scaler, *self.optimisers]

    def _save(self) -> None:
        parts = [part.state_dict() for part in self._parts()]
        with staged(self.state) as partial, partial.open("wb") as file:
            torch.save({"settings": self.settings, "step": self.step, "parts": parts}, file)
        self._save_weights()

    def _save_weights(self) -> None:
        save_model(cast(UnifiedTracker, self.average.module), self.weights)

    def _resume(self) -> None:
        path = self.state
        try:
            state = torch.load(path, map_location="cpu", weights_only=True)
            settings, self.step, parts = state["settings"], state["step"], state["parts"]
        except Exception as error:  # The unpickler fails in many ways on a foreign file.
            raise InputError(
                f"{path} is not a run that utt-train can resume; choose another folder"
            ) from error
        for name, value in self.settings.items():
            if settings.get(name) != value:
                raise InputError(
                    f"the run in {path.parent} was started with another setting of {name} "
                    f"({settings.get(name)}, not {value}); give the same, or choose another folder"
                )
        for part, stored in zip(self._parts(), parts, strict=True):
            part.load_state_dict(stored)
        if self.machine.rank == 0:  # The run may have been killed between its two files.
            self._save_weights()
        log.info("resuming after step %d", self.step)
