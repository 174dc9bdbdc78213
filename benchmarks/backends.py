"""Frames a second on every backend that this machine has, beside eager PyTorch on its device.

python benchmarks/backends.py VIDEO [BUNDLE...]
"""

import argparse
import itertools
from pathlib import Path
from unittest import mock

import numpy as np
from scaling import median_ms, start_detected, start_picked

from utt_deploy import BackendError, InputError, Model, open_source
from utt_deploy.backends import FASTEST_FIRST, programs

CASES = {"sot 1": (start_picked, 1), "sot 20": (start_picked, 20), "mot 20": (start_detected, 20)}
FRAMES = 30


def measure(title: str, model: Model, images: list[np.ndarray]) -> None:
    size, rates = np.array(images[0].shape[1::-1]), []
    for start, count in CASES.values():
        corners = np.random.default_rng(0).uniform(0, 0.8, (count, 2)) * size
        xywh = np.column_stack([corners, np.full((count, 2), (size[1] / 15, size[1] / 6))])
        # The first pass allocates and captures.
        times = [median_ms(start(model, images[0], xywh), images[1:]) for _ in range(2)]
        rates.append(1000 / times[-1])
    print(f"{title:32}", *(f"{rate:8.0f}" for rate in rates), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("video", type=Path)
    parser.add_argument("bundles", nargs="*", default=["utt-nano"])
    arguments = parser.parse_args()
    images = [frame.image for frame in itertools.islice(open_source(arguments.video), FRAMES)]
    for bundle in arguments.bundles:
        print(f"{bundle[-32:]:32}", *(f"{case:>8}" for case in CASES))
        for backend, device in FASTEST_FIRST:
            title = f"  {backend} on {device}"
            try:
                model = Model(bundle, backend=backend, device=device)
            except (BackendError, InputError) as error:
                print(f"{title:32} {error}")
                continue
            if (backend, device) == ("torch", "cuda"):
                with mock.patch.object(programs, "MAX_CAPTURES", -1):
                    measure(f"{title}, eager", model, images)
            measure(title, model, images)


if __name__ == "__main__":
    main()
