"""An ONNX file in the YOLOX or an Ultralytics layout, told apart by the shape of its output."""

import ast
from pathlib import Path

import cv2
import numpy as np
import onnx

from utt_deploy import boxes
from utt_deploy.backends import Backend
from utt_deploy.bundle import GraphFile, ShapeRange
from utt_deploy.detectors.coco import COCO_LABELS
from utt_deploy.detectors.detections import MAX_DETECTIONS, MIN_SCORE, Detections, Picture
from utt_deploy.errors import InputError, first_line
from utt_deploy.storage import file_sha256

STRIDES = (8, 16, 32)
PADDING_GREY = 114
NMS_IOU = 0.55
DYNAMIC_SIDE = 640


class YoloDetector:
    default_interval = 3

    def __init__(self, path: Path, backend: Backend) -> None:
        try:
            model = onnx.load(path, load_external_data=False)
            metadata = {entry.key: entry.value for entry in model.metadata_props}
            names = ast.literal_eval(metadata.get("names", "None"))
            trained_size = ast.literal_eval(metadata.get("imgsz", "None")) or [DYNAMIC_SIDE] * 2
            weights = {tensor.name for tensor in model.graph.initializer}
            inputs = [entry for entry in model.graph.input if entry.name not in weights]
            tensor, self._output = inputs[0].type.tensor_type, model.graph.output[0].name
        except Exception as error:  # Protobuf, the metadata and an empty file each fail otherwise.
            raise InputError(f"{path} is not an ONNX model: {first_line(error)}") from error
        declared = [dimension.dim_value for dimension in tensor.shape.dim]
        shape = [own or usual for own, usual in zip(declared, [1, 3, *trained_size], strict=False)]
        self._input, self._dtype = (
            inputs[0].name,
            onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type),
        )
        if len(inputs) > 1 or len(declared) != 4 or shape[:2] != [1, 3] or self._dtype.kind != "f":
            raise InputError(
                f"{path} is not a YOLOX or Ultralytics detector: expected one float input of shape "
                f"(1, 3, height, width), got {len(inputs)}, the first {self._dtype} {declared}"
            )
        self._height, self._width = shape[2:]
        ranges = {self._input: ShapeRange(shape, shape, shape)}
        self._graph = backend.load(GraphFile(path, file_sha256(path), ranges, [self._output]))
        self._cells = _grid_cells(self._height, self._width)
        self._layout, classes = self._recognise(path, self._run(np.zeros(shape, np.float32)))
        if names:
            self.labels = [str(names[index]) for index in range(len(names))]
        elif classes in (None, len(COCO_LABELS)):
            self.labels = COCO_LABELS
        else:
            self.labels = [str(index) for index in range(classes)]
        if classes not in (None, len(self.labels)):
            raise InputError(
                f"{path} names {len(self.labels)} classes but scores {classes}; "
                "it is not a plain detection model"
            )

    def detect(self, picture: Picture, index: int) -> Detections:
        frame = picture.frame
        height, width = frame.shape[:2]
        scale = min(self._height / height, self._width / width)
        rows, columns = max(round(height * scale), 1), max(round(width * scale), 1)
        # YOLOX was trained with the picture in the top left corner, Ultralytics with it centred.
        is_yolox = self._layout.startswith("yolox")
        left, top = (
            (0, 0) if is_yolox else ((self._width - columns) // 2, (self._height - rows) // 2)
        )
        canvas = np.full((self._height, self._width, 3), PADDING_GREY, np.uint8)
        canvas[top : top + rows, left : left + columns] = cv2.resize(frame, (columns, rows))
        planes = canvas.transpose(2, 0, 1)
        planes = planes if is_yolox else planes[::-1] * np.float32(1 / 255)
        xyxy, scores, classes = self._decode(
            self._run(planes[None])[0].astype(np.float32, copy=False)
        )
        xyxy = (xyxy - (left, top, left, top)) / scale
        return Detections(xyxy, scores.clip(0, 1), np.array(self.labels)[classes])

    def _run(self, pixels: np.ndarray) -> np.ndarray:
        inputs = {self._input: np.ascontiguousarray(pixels, self._dtype)}
        return self._graph.run(inputs)[self._output]

    def _recognise(self, path: Path, output: np.ndarray) -> tuple[str, int | None]:
        """The layout's name and its number of classes, if the output shows it."""
        cells = len(self._cells)
        _, rows, columns = output.shape if output.ndim == 3 else (0, 0, 0)
        if rows == cells and columns > 5:
            # Raw offsets stay near their cell; decoded centres span the picture.
            is_decoded = output[0, :, 0].max() > self._width / 2
            return "yolox_decoded" if is_decoded else "yolox", columns - 5
        if rows == 3 * cells and columns > 5:
            return "anchors", columns - 5
        if 4 < rows < columns and columns >= cells:
            return "anchor_free", rows - 4
        if columns == 6:
            return "end_to_end", None
        raise InputError(
            f"{path} gives shape {output.shape}, which is no YOLOX or Ultralytics layout"
        )

    def _decode(self, output: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        if self._layout == "end_to_end":
            rows = output[output[:, 4] >= MIN_SCORE]
            return rows[:, :4], rows[:, 4], rows[:, 5].astype(int)
        if self._layout == "anchor_free":
            rows = output[:, output[4:].max(0) >= MIN_SCORE].T
            class_scores = rows[:, 4:]
        else:
            kept = output[:, 4] >= MIN_SCORE
            rows = output[kept]
            class_scores = rows[:, 5:] * rows[:, 4:5]
        centre, extent = rows[:, :2], rows[:, 2:4]
        if self._layout == "yolox":
            corner, stride = np.split(self._cells[kept], [2], 1)
            centre, extent = (centre + corner) * stride, np.exp(extent) * stride
        scores, classes = class_scores.max(1), class_scores.argmax(1)
        xywh = np.concatenate([centre - extent / 2, extent], 1)
        best = cv2.dnn.NMSBoxesBatched(
            xywh.tolist(),
            scores.tolist(),
            classes.tolist(),
            MIN_SCORE,
            NMS_IOU,
            top_k=MAX_DETECTIONS,
        )
        order = np.array(best, int)
        return boxes.xywh_to_xyxy(xywh[order]), scores[order], classes[order]


def _grid_cells(height: int, width: int) -> np.ndarray:
    """The column, row and stride of each prediction."""
    cells = [
        (column, row, stride)
        for stride in STRIDES
        for row in range(height // stride)
        for column in range(width // stride)
    ]
    return np.array(cells, np.float32)
