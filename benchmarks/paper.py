"""Time for a frame of the paper's model: its bundles against eager PyTorch with nothing dropped.

python benchmarks/paper.py MODEL.pth VIDEO BUNDLE...

A bundle is timed through all of `Tracker.update`, eager PyTorch only through its network. They take
turns on each frame, so that a change in the machine's speed meets both.
"""

import argparse
import itertools
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from eager_paper import EagerPaper

from utt_deploy import Model, Tracker, open_source
from utt_deploy.model.checkpoint import load_model
from utt_deploy.tracking.paper_targets import AuthorsCrop
from utt_deploy.tracking.views import WholeFrame

Step = Callable[[np.ndarray], object]


def eager_sot(eager: EagerPaper, model: Model, first: np.ndarray, xyxy: np.ndarray) -> Step:
    crop = AuthorsCrop(xyxy[None], 0, model.bundle.views)
    padding = torch.from_numpy(crop.padding(np.array(first.shape[1::-1]))[0])

    def see(frame: np.ndarray) -> dict:
        return eager.see(torch.from_numpy(crop.render(frame)[0]), padding)

    target = eager.embed(see(first), torch.from_numpy(crop.to_view(xyxy)[0]), by_size=False)
    return lambda frame: eager.search(see(frame), target)


def eager_mot(eager: EagerPaper, model: Model, first: np.ndarray) -> Step:
    view = WholeFrame(np.array(first.shape[1::-1]), model.bundle.views, np.zeros(0))
    carried = None

    def step(frame: np.ndarray) -> None:
        nonlocal carried
        seen = eager.see(torch.from_numpy(view.render(frame)[0]), torch.zeros(view.size[::-1]))
        logits, xyxy = eager.detect(seen)
        if carried:
            eager.move(seen, *carried)
        xyxy = xyxy[logits[:, 1].sigmoid() > 0.1]
        carried = (eager.embed(seen, xyxy, by_size=True), xyxy) if len(xyxy) else None

    return step


def compare(title: str, steps: dict[str, Step], frames: list[np.ndarray]) -> None:
    seconds: dict[str, list[float]] = {name: [] for name in steps}
    for frame, (name, step) in itertools.product(frames, steps.items()):
        before = time.perf_counter()
        step(frame)
        seconds[name].append(time.perf_counter() - before)
    # The first frame has nothing to move yet, and allocates.
    medians = {name: np.median(times[1:]) for name, times in seconds.items()}
    for name, median in medians.items():
        print(f"{title} {name:24} {1000 * median:8.0f} ms {medians['eager'] / median:5.2f}x")


@torch.inference_mode()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint", type=Path)
    parser.add_argument("video", type=Path)
    parser.add_argument("bundles", type=Path, nargs="+")
    parser.add_argument("--sot-frames", type=int, default=20)
    parser.add_argument("--mot-frames", type=int, default=3)
    arguments = parser.parse_args()
    state = torch.load(arguments.checkpoint, weights_only=True, map_location="cpu")["model"]
    eager = EagerPaper(state, load_model(arguments.checkpoint))
    models = {str(path): Model(path, device="cpu") for path in arguments.bundles}
    some_model = next(iter(models.values()))
    count = max(arguments.sot_frames, arguments.mot_frames)
    frames = [frame.image for frame in itertools.islice(open_source(arguments.video), count)]
    xyxy = np.tile(frames[0].shape[1::-1], 2) * (0.46, 0.4, 0.54, 0.6)

    sot = {"eager": eager_sot(eager, some_model, frames[0], xyxy)}
    mot = {"eager": eager_mot(eager, some_model, frames[0])}
    for name, model in models.items():
        tracker = Tracker(model, mode="sot", policy="paper")
        tracker.add_target(frames[0], xyxy=xyxy)
        sot[name], mot[name] = tracker.update, Tracker(model, mode="mot", policy="paper").update
    compare("SOT", sot, frames[: arguments.sot_frames])
    compare("MOT", mot, frames[: arguments.mot_frames])


if __name__ == "__main__":
    main()
