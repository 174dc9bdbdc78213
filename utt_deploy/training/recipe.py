"""The settings of a training run."""

from dataclasses import dataclass

from utt_deploy.model.config import ModelConfig, PaperConfig

WARMUP_STEPS = 200
# The global search and the refiner are trained afterwards, for these shares of the steps.
SEARCH_SHARE, REFINER_SHARE = 1 / 8, 1 / 4
DECAY_SHARE = 0.4
# Weights that were trained on ImageNet learn at this share of the rate.
PRETRAINED_SHARE = 0.25


@dataclass(frozen=True)
class Recipe:
    """`clips` is the batch of each process. The defaults made the shipped `utt-nano`."""

    steps: int = 32_000
    clips: int = 12
    learning_rate: float = 2.5e-3
    seed: int = 0

    def rate_share(self, step: int) -> float:
        """The rate rises, holds, then falls to zero. While it holds, `steps` can still change."""
        remaining = (self.steps + 1 - step) / (DECAY_SHARE * self.steps)
        return min(step / min(WARMUP_STEPS, self.steps / 10), 1, remaining)


def default_recipe(config: ModelConfig, *, is_fine_tuning: bool) -> Recipe:
    if isinstance(config, PaperConfig):
        return Recipe(10_000, 2, 2e-5) if is_fine_tuning else Recipe(200_000, 2, 2e-4)
    return Recipe(2_000, learning_rate=3e-4) if is_fine_tuning else Recipe()
