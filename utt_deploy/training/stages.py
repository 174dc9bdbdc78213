"""The stages of a training run: the tracker, then its global search, then its refiner."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from utt_deploy.errors import InputError
from utt_deploy.model.checkpoint import save_model
from utt_deploy.model.config import SearchConfig
from utt_deploy.model.nano import NanoTracker
from utt_deploy.model.network import UnifiedTracker
from utt_deploy.storage import short_hash
from utt_deploy.training.batches import Batches
from utt_deploy.training.clips import ClipSource
from utt_deploy.training.loop import Run
from utt_deploy.training.machine import Machine
from utt_deploy.training.recipe import Recipe
from utt_deploy.training.refiner_objective import RefinerBatches, RefinerObjective
from utt_deploy.training.search_objective import SearchBatches, SearchObjective

STATE = "state.pt"

log = logging.getLogger(__name__)


@dataclass
class Stages:
    """Each stage builds on the one before, and on the checkpoint that is fine-tuned, `start`."""

    sources: Sequence[ClipSource]
    recipe: Recipe
    start: UnifiedTracker | None
    machine: Machine
    out: Path
    settings: dict[str, Any]
    workers: int
    save_every: int

    def train_tracker(self, objective: nn.Module) -> Path:
        """Returns the checkpoint, which later stages replace."""
        self._run = self._train(objective, Batches, STATE, self.recipe)
        self._config = self._run.network.config
        # A stage's state belongs to the weights that it started from, so it is named after them.
        self._after = f"after-{self._run.step}"
        if self.start and not self.recipe.steps:  # The search still belongs to this tracker.
            self._config = replace(self._config, search=self.start.config.search)
        return self._run.weights

    def train_search(self, sizes: SearchConfig, steps: int) -> None:
        log.info("training its global search")
        self._config = replace(self._config, search=sizes)
        self.settings = self.settings | {"search": short_hash(sizes)}
        objective, plan = SearchObjective(self._network()), self._plan("search", steps)
        self._run = self._train(objective, SearchBatches, f"search-{self._after}.pt", plan)
        self._after += f"-{self._run.step}"

    def train_refiner(self, steps: int) -> None:
        """With no steps it is that of `start`, which is as good as before: it shares no weights."""
        self._config = replace(self._config, refiner=True)
        network = self._network()
        if not self._is_known("refiner"):
            network.refiner.backbone.load_state_dict(network.backbone.state_dict())
        if steps:
            log.info("training its refiner")
            state, plan = f"refiner-{self._after}.pt", self._plan("refiner", steps)
            self._train(RefinerObjective(network), RefinerBatches, state, plan)
        elif self.machine.rank == 0:
            save_model(network, self._run.weights)

    def _is_known(self, part: str) -> bool:
        """Whether `start` has this part, in the form that the network has it."""
        form = getattr(self._config, part)
        return bool(form and self.start and getattr(self.start.config, part) == form)

    def _network(self) -> NanoTracker:
        """What has been trained so far. Any other part is that of `start`, or else new."""
        torch.manual_seed(self.recipe.seed)
        network = NanoTracker(self._config)
        for part in ("search", "refiner"):
            if self.start and self._is_known(part):
                weights = self.start.get_submodule(part).state_dict()
                network.get_submodule(part).load_state_dict(weights)
        network.load_state_dict(self._run.average.module.state_dict(), strict=False)
        return network

    def _plan(self, part: str, steps: int) -> Recipe:
        """A new part of a fine-tuned network needs the full rate."""
        is_new = self.start and not self._is_known(part)
        rate = Recipe.learning_rate if is_new else self.recipe.learning_rate
        return replace(self.recipe, steps=steps, learning_rate=rate)

    def _train(self, objective: nn.Module, kind: type[Batches], state: str, plan: Recipe) -> Run:
        run = Run(objective, plan, self.machine, self.out / state, self.settings)
        loader = torch.utils.data.DataLoader(
            kind(self.sources, run.network.config, plan, self.machine.rank),
            batch_size=None,
            sampler=range(run.step + 1, plan.steps + 1),
            num_workers=self.workers,
            pin_memory=self.machine.device.type == "cuda",
        )
        run.train(_raising(loader), self.save_every)
        return run


def _raising(batches: Iterable[dict[str, Tensor] | InputError]) -> Iterator[dict[str, Tensor]]:
    for batch in batches:
        if isinstance(batch, InputError):
            raise batch
        yield batch
