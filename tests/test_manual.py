"""Every command that the manual shows runs, on tiny stand-ins for the files that it names."""

import re
import shlex
import subprocess
import sys
from importlib.metadata import entry_points
from pathlib import Path

import cv2
import layouts
import numpy as np
import pytest
import scene
from test_yolo import CELLS, write_detector

from utt_deploy.training import outliner

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
NOT_RUN = {
    "needs a GPU or a camera": r"--tensorrt|csi://|utt-track 0|torchrun|gpu\.sh",
    "installs or copies": r"^(pip|python3 -m venv|scp|source) ",
    "CI runs it itself": r"^scripts/",
    "the paper_folder fixture runs it": r"^utt-export --ckpt model.pth$",
    "takes minutes on any input": r"benchmarks/paper\.py",
}
# What makes a command short, and keeps it from downloading.
ADDED = {
    r"^utt-track (?!.*(--detector|engines/model))": "--detector yolox_nano.onnx",
    r"^utt-track .*engines/model": "--frames 1 --threads 1",
    r"^utt-train": "--steps 1 --clips 1 --no-imagenet",
    r"^utt-train .*resnet50": "--frame-sides 96 128",
    r"^utt-export --ckpt runs/": "--ckpt utt-nano",
    r"^utt-bench": "--backend onnxruntime --modes sot",
    r"endurance\.py": "--frames 50",
    r"precision\.py": "--starts 1",
    r"long_term\.py": "--each 1",
    r"detectors\.py": "--detectors yolox_nano.onnx --photos 2",
    r"mot\.py": "--every 10",
    r"scaling\.py": "--targets 1 --height 240",
}


def commands(page):
    blocks = re.findall(r"```sh\n(.*?)```", page.read_text("utf-8"), re.S)
    # Other people's trackers are not installed here, and brackets hold optional arguments.
    lines = re.sub(r" +#.*| \[--.*?\]| --peers( \w+)+", "", "".join(blocks)).splitlines()
    return [line for line in lines if not any(re.search(one, line) for one in NOT_RUN.values())]


def write_video(path):
    scene.write_video(path, (scene.picture(number, size=(400, 240)) for number in range(4)))


def write_frames(path):
    Path(path).mkdir()
    for number in range(121):
        cv2.imwrite(f"{path}/{number}.jpg", scene.picture(number % 30, size=(400, 240)))


def write_list(path):
    write_video("door.mp4")
    Path(path).write_text("door.mp4\n")


def write_yolox(path):
    rows = np.zeros((CELLS, 85))
    rows[10, :6] = 0.5, 0.5, 0.7, 0.7, 0.9, 1
    Path(write_detector(rows, channel=2, full_scale=255)).rename(path)


def write_sequences(path):
    layouts.video(f"{path}/a")
    Path(path, "a/kite").rename(f"{path}/boat")
    layouts.video(path)


STAND_INS = {
    "video.mp4": write_video,
    "VIDEO": lambda path: write_video("any.mp4") or Path("any.mp4").rename(path),
    "frames/": write_frames,
    "cameras.txt": write_list,
    "archive/": lambda path: write_video(f"{path}door.mp4"),
    "yolox_nano.onnx": write_yolox,
    "export/jetson-orin.toml": lambda _: Path("export").symlink_to(ROOT / "export"),
    "other-tracker/": lambda path: layouts.write(f"{path}kite-1.txt", layouts.target()),
    "STILLS": layouts.coco,
    "coco": layouts.coco,
    "my-videos": layouts.video,
    "LaSOT": layouts.lasot,
    "SEQUENCES": write_sequences,
    "MOT_SEQUENCES": layouts.mot,
    "MOT17": layouts.mot,
    "MOT17/train": lambda _: layouts.mot("MOT17"),
}


@pytest.mark.parametrize("page", [page for page in PAGES if commands(page)], ids=lambda p: p.name)
def test_commands_run(page, request, monkeypatch):
    unsure = {"points": [], "score": 0}
    monkeypatch.setattr(outliner.Outliner, "__init__", lambda *_: None)
    monkeypatch.setattr(outliner.Outliner, "outlines", lambda _, __, xyxy: [unsure] * len(xyxy))
    for line in commands(page):
        added = (options for pattern, options in ADDED.items() if re.search(pattern, line))
        program, *words = shlex.split(" ".join([line, *added]))
        for word in words:
            assert not word.endswith(".safetensors") or Path(word).exists(), line
            if word in STAND_INS and not Path(word).exists():
                STAND_INS[word](word)
            elif (
                word.startswith("engines/") and program != "utt-export" and not Path(word).exists()
            ):
                fixture = "paper_model" if word == "engines/model" else "model"
                bundle = request.getfixturevalue(fixture).bundle
                Path("engines").mkdir(exist_ok=True)
                Path(word).symlink_to(bundle.folder)
        if program == "python":
            subprocess.run([sys.executable, ROOT / words[0], *words[1:]], check=True)
        elif program == "utt-track":
            subprocess.run([Path(sys.executable).with_name(program), *words], check=True)
        else:
            assert entry_points(group="console_scripts")[program].load()(words) == 0, line
