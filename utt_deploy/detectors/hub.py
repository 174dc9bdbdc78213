"""A Hugging Face detection model, run from its cached ONNX export."""

import json
import math
from pathlib import Path

import cv2
import numpy as np

from utt_deploy.backends import Backend
from utt_deploy.bundle import GraphFile
from utt_deploy.detectors.detections import MIN_SCORE, Detections, Picture
from utt_deploy.errors import InputError
from utt_deploy.export.on_demand import cached_export

DESCRIPTION = "detector.json"
# A model that takes any size gets this many pixels, in the frame's own proportions.
USUAL_SIZE = [1, 384, 672, 3]
MIN_SIDE, MAX_SIDE, SIDE_MULTIPLE = 128, 1344, 32


def write_description(graph: GraphFile, labels: list[str]) -> None:
    description = {"labels": labels, "graph": graph.to_json()}
    graph.path.with_name(DESCRIPTION).write_text(json.dumps(description), encoding="utf-8")


def read_description(folder: Path) -> tuple[GraphFile, list[str]]:
    description = json.loads((folder / DESCRIPTION).read_bytes())
    return GraphFile.from_json(folder, description["graph"]), description["labels"]


class HubDetector:
    default_interval = 10

    def __init__(self, source: str, backend: Backend, *, int8: bool = False) -> None:
        fingerprint = None
        if (folder := Path(source)).is_dir():
            if not (folder / "config.json").is_file():
                raise InputError(f"detector folder {source} has no config.json")
            source = str(folder.resolve())
            files = ((path.name, path.stat()) for path in sorted(folder.glob("*.*")))
            fingerprint = [(name, stat.st_size, stat.st_mtime_ns) for name, stat in files]
        exported = cached_export("detector", source, fingerprint)
        if int8:
            original, _ = read_description(exported)
            exported = cached_export("int8_detector", str(exported.resolve()), original.sha256)
        self.graph_file, self.labels = read_description(exported)
        self._shapes = self.graph_file.inputs["images"]
        self._graph = backend.load(self.graph_file)

    def detect(self, picture: Picture, index: int) -> Detections:
        frame = picture.frame
        height, width = frame.shape[:2]
        scale = math.sqrt(math.prod(self._shapes.opt[1:3]) / (height * width))
        sides = np.round(np.array([height, width]) * scale / SIDE_MULTIPLE) * SIDE_MULTIPLE
        rows, columns = np.clip(sides, self._shapes.min[1:3], self._shapes.max[1:3]).astype(int)
        method = cv2.INTER_AREA if scale < 1 else cv2.INTER_LINEAR
        image = cv2.resize(frame, (columns, rows), interpolation=method)
        result = self._graph.run({"images": cv2.cvtColor(image, cv2.COLOR_BGR2RGB)[None]})
        scores, classes = result["scores"].max(1), result["scores"].argmax(1)
        kept = scores >= MIN_SCORE
        xyxy = result["boxes"][kept] * (width, height, width, height)
        return Detections(xyxy, scores[kept], np.array(self.labels)[classes[kept]])
