"""Training clips from photographs."""

import numpy as np

from utt_deploy import boxes
from utt_deploy.bundle import ViewRules
from utt_deploy.training.clips import FRAMES, Clip, FramePair
from utt_deploy.training.scenes import SceneMaker
from utt_deploy.training.stills import Stills
from utt_deploy.training.whole_frames import frame_pair

# Warps grow a box, so objects start this much smaller than a crop shows them when tracking.
BEFORE_WARPS = 0.925


class StillClips:
    def __init__(self, stills: Stills) -> None:
        self.stills = stills
        self.categories = {label.category for photo in stills.photos for label in photo.labels}

    def clip(
        self, rng: np.random.Generator, rules: ViewRules, *, calm: bool, frames: int = FRAMES
    ) -> Clip:
        size = BEFORE_WARPS * rules.crop_size / rules.crop_context
        clip = SceneMaker(self.stills, rng, rules.crop_size, size, calm=calm).clip(frames)
        # A model that sees whole frames is also told where a crop passes their edge.
        if rules.frame_sides:
            for image, xyxy, padding in zip(
                clip.images, clip.truth[:, 0], clip.padding, strict=True
            ):
                margins = rng.exponential(rules.crop_size / 2, 4) * (-1, -1, 1, 1)
                left, top, right, bottom = np.clip(xyxy + margins, 0, rules.crop_size).astype(int)
                padding[:] = 1
                padding[top:bottom, left:right] = 0
                image[padding > 0] = rules.padding_value
        return clip

    def pair(self, rng: np.random.Generator, rules: ViewRules) -> FramePair:
        index = int(rng.integers(len(self.stills.photos)))
        photo = self.stills.photos[index]
        labels = [label for label in photo.labels if boxes.extents(label.xyxy[None]).min() >= 1]
        truth = np.reshape([[label.xyxy for label in labels]] * 2, (2, -1, 4))
        images, categories = [self.stills.pyramid(index)[0]] * 2, [one.category for one in labels]
        return frame_pair(rng, rules, images, truth, np.ones(truth.shape[:2]), categories)
