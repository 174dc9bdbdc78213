"""The batch of each step, which depends only on the seed, the step and the process."""

from collections.abc import Sequence

import cv2
import numpy as np
import torch
from torch import Tensor

from utt_deploy.errors import InputError
from utt_deploy.model.config import ModelConfig, PaperConfig
from utt_deploy.training.clips import ClipSource, FramePair
from utt_deploy.training.recipe import Recipe

# Hard clips teach what to follow; every third is calm, and teaches precise boxes.
CALM_EVERY = 3


def is_mot_step(step: int) -> bool:
    return step % 2 == 0


class Batches(torch.utils.data.Dataset):
    """The data sets take turns. A MOT batch for a model that detects holds whole frames."""

    def __init__(
        self, sources: Sequence[ClipSource], config: ModelConfig, recipe: Recipe, rank: int
    ) -> None:
        self.sources, self.config, self.recipe, self.rank = sources, config, recipe, rank

    def __getitem__(self, step: int) -> dict[str, Tensor] | InputError:
        cv2.setNumThreads(0)
        try:
            return {name: torch.from_numpy(part) for name, part in self._arrays(step).items()}
        except InputError as error:  # Raised in a worker, it would arrive wrapped in a traceback.
            return error

    def _arrays(self, step: int) -> dict[str, np.ndarray]:
        config, recipe, sources = self.config, self.recipe, self.sources
        is_whole = isinstance(config, PaperConfig) and is_mot_step(step)
        if is_whole:
            sources = [source for source in sources if source.categories] or sources
        clips, pairs = [], []
        for index in range(recipe.clips):
            rng = np.random.default_rng([recipe.seed, step, self.rank, index])
            source = sources[(step // 2 * recipe.clips + index) % len(sources)]
            if is_whole:
                pairs.append(source.pair(rng, config.views))
            else:
                clips.append(source.clip(rng, config.views, calm=(step + index) % CALM_EVERY == 0))
        if pairs and isinstance(config, PaperConfig):
            return _joined_pairs(pairs, config.labels)
        columns = zip(clips[0]._fields, zip(*clips, strict=True), strict=True)
        return {name: np.concatenate(parts) for name, parts in columns}


def _joined_pairs(pairs: list[FramePair], labels: list[str]) -> dict[str, np.ndarray]:
    """Pairs with few objects are filled up with some that never show."""
    shape = len(pairs), 2, max(max(pair.truth.shape[1] for pair in pairs), 1)
    truth = np.tile(np.array([0, 0, 8, 8], np.float32), (*shape, 1))
    visible, classes = np.zeros(shape, np.float32), np.zeros(shape, np.int64)
    for index, pair in enumerate(pairs):
        objects = np.s_[index, :, : pair.truth.shape[1]]
        truth[objects], visible[objects] = pair.truth, pair.visible
        if pair.categories:
            classes[objects] = [labels.index(name) for name in pair.categories]
    labelled = {"truth": truth, "visible": visible}
    if pairs[0].categories is not None:
        labelled["classes"] = classes
    images = np.concatenate([pair.images for pair in pairs])
    return {"images": images} | {name: np.concatenate(part) for name, part in labelled.items()}
