"""COCO's average precision and the time of detectors, as a tracker runs them.

python benchmarks/detectors.py COCO --detectors NAME... [--photos N]
"""

import argparse
import sys
import time
from contextlib import redirect_stdout
from pathlib import Path

import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from utt_deploy import Model, boxes
from utt_deploy.datasets.photos import find_label_file, read_photos
from utt_deploy.detectors.schedule import DetectionSchedule
from utt_deploy.tracking.sight import Sight


def precisions(truth: COCO, found: list[dict], images: list[int]) -> np.ndarray:
    """AP and AP50."""
    if not found:
        return np.zeros(2)
    evaluation = COCOeval(truth, truth.loadRes(found), "bbox")
    evaluation.params.imgIds = images
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summarize()
    return 100 * evaluation.stats[:2]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("coco", type=Path, help="a COCO label file, or its folder")
    parser.add_argument("--detectors", nargs="+", required=True)
    parser.add_argument("--photos", type=int, default=200, help="how many of its first photographs")
    arguments = parser.parse_args()
    label_file, model = find_label_file(arguments.coco), Model()
    with redirect_stdout(sys.stderr):
        truth = COCO(label_file)
    images = [image["id"] for image in truth.dataset["images"][: arguments.photos]]
    classes = {category["name"]: key for key, category in truth.cats.items()}
    runs = [(DetectionSchedule(model, name, 1, None), [], []) for name in arguments.detectors]
    # The detectors take turns, so that a change in the machine's speed reaches them all.
    for image, photo in zip(images, read_photos(label_file), strict=False):
        sight = Sight(model, photo.read())
        for schedule, rows, seconds in runs:
            before = time.perf_counter()
            found = schedule.detections(sight, None)
            seconds.append(time.perf_counter() - before)
            xywh = np.hstack([found.xyxy[:, :2], boxes.extents(found.xyxy)]).tolist()
            rows += [
                {"image_id": image, "category_id": classes[label], "bbox": box, "score": score}
                for box, score, label in zip(xywh, found.scores.tolist(), found.labels, strict=True)
                if label in classes
            ]
    for schedule, rows, seconds in runs:
        with redirect_stdout(sys.stderr):
            mean, loose = precisions(truth, rows, images)
        print(
            f"{schedule.name}: AP {mean:.1f}, AP50 {loose:.1f}, {1000 * np.median(seconds):.0f} ms"
        )


if __name__ == "__main__":
    main()
