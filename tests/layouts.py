"""The synthetic scene, written out in each data set's own layout."""

import json
import tarfile
from pathlib import Path

import cv2
import numpy as np
import scene

from utt_deploy import boxes

FRAMES, ABSENT = 12, 7
NUMBERS = range(FRAMES)


def xywh(number):
    xyxy = scene.truth(number)
    return np.hstack([xyxy[:, :2], boxes.extents(xyxy)]).tolist()


def write(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)


def rows(table):
    return "".join(",".join(map(str, row)) + "\n" for row in table)


def frames(folder, pattern, first=1, absent=ABSENT):
    Path(folder).mkdir(parents=True, exist_ok=True)
    for number in NUMBERS:
        image = scene.picture(number, hidden=[0] * (number == absent))
        cv2.imwrite(f"{folder}/{pattern.format(number + first)}.jpg", image)


def target():
    return rows(xywh(number)[0] for number in NUMBERS)


def lasot(root):
    folder = f"{root}/kite/kite-1"
    frames(f"{folder}/img", "{:08}")
    write(f"{folder}/groundtruth.txt", target())
    write(f"{folder}/full_occlusion.txt", ",".join(str(int(n == ABSENT)) for n in NUMBERS))
    write(f"{folder}/out_of_view.txt", ",".join("0" * FRAMES))


def got10k(root, split="train"):
    name = f"GOT-10k_{split.title()}_000001"
    folder = f"{root}/{split}/{name}"
    frames(folder, "{:08}")
    write(f"{root}/{split}/list.txt", name)
    write(f"{folder}/groundtruth.txt", rows(xywh(0)[:1]) if split == "test" else target())
    if split != "test":
        write(f"{folder}/absence.label", rows([int(n == ABSENT)] for n in NUMBERS))
        write(f"{folder}/cover.label", rows([8 * (n != ABSENT)] for n in NUMBERS))


def trackingnet(root):
    frames(f"{root}/TRAIN_0/frames/-aB_c1_0", "{}", first=0, absent=None)
    write(f"{root}/TRAIN_0/anno/-aB_c1_0.txt", target())


def video(root):
    write(f"{root}/kite/groundtruth.txt", target())
    scene.write_video(f"{root}/kite/video.mp4", map(scene.picture, NUMBERS))


def mot(root):
    folder = f"{root}/train/MOT17-99"
    frames(f"{folder}/img1", "{:06}", absent=None)
    write(f"{folder}/seqinfo.ini", f"[Sequence]\nframeRate=25\nseqLength={FRAMES}\n")
    people = [
        [number + 1, index + 1, x + 1, y + 1, width, height, 1]
        for index in range(2)
        for number in NUMBERS
        for x, y, width, height in [xywh(number)[index]]
    ]
    write(f"{folder}/gt/gt.txt", rows([*row, 1, 0.9] for row in people))
    write(f"{folder}/det/det.txt", rows([row[0], -1, *row[2:]] for row in people))


def coco(root, in_tar=False):
    frames(f"{root}/train2017", "{}", first=0, absent=None)
    labels = [
        {"image_id": number, "category_id": index, "bbox": [x, y, w, h]}
        | {"area": w * h, "iscrowd": 0}
        | ({"segmentation": [[x, y, x + w, y, x + w, y + h, x, y + h]]} if number % 2 else {})
        for number in NUMBERS
        for index, (x, y, w, h) in enumerate(xywh(number))
    ]
    content = {
        "images": [{"id": number, "file_name": f"{number}.jpg"} for number in NUMBERS],
        "annotations": [label | {"id": key} for key, label in enumerate(labels, 1)],
        "categories": [{"id": 0, "name": "kite"}, {"id": 1, "name": "boat"}],
    }
    name = "annotations.json" if in_tar else "annotations/instances_train2017.json"
    write(f"{root}/{name}", json.dumps(content))
    if in_tar:
        with tarfile.open(f"{root}/photos.tar", "w") as archive:
            for path in Path(root, "train2017").iterdir():
                archive.add(path, path.name)
                path.unlink()


def crowdhuman(root):
    frames(f"{root}/Images", "273271,{}", first=0, absent=None)
    ignored = {"tag": "mask", "fbox": [0, 0, 99, 99], "extra": {"ignore": 1}}
    lines = (
        {
            "ID": f"273271,{n}",
            "gtboxes": [ignored, *({"tag": "person", "fbox": b} for b in xywh(n))],
        }
        for n in NUMBERS
    )
    write(f"{root}/annotation_train.odgt", "\n".join(map(json.dumps, lines)))
