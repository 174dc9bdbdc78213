"""Exporting a Hugging Face detection model (DETR, RT-DETR, D-FINE and their kin)."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import onnx
import torch
import transformers
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from utt_deploy.backends import open_backend
from utt_deploy.bundle import GraphFile, ShapeRange
from utt_deploy.detectors.hub import MAX_SIDE, MIN_SIDE, USUAL_SIZE, write_description
from utt_deploy.downloads import downloading
from utt_deploy.errors import BackendError, first_line
from utt_deploy.export.onnx_file import check_close, write_onnx
from utt_deploy.storage import file_sha256, staged

OUTPUTS = ["scores", "boxes"]
TOLERANCE = 5e-3
# DETR learns with "no object" weighted down. On COCO its 0.95 is right as often as YOLOX's 0.55.
SOFTMAX_POWER = 12


class ScoredBoxes(nn.Module):
    """(1, H, W, 3) uint8 RGB to (queries, classes) scores and (queries, 4) xyxy in 0..1."""

    def __init__(self, model: nn.Module, classes: int, mean: Tensor, std: Tensor) -> None:
        super().__init__()
        self.model, self.classes = model, classes
        self.mean, self.std = nn.Buffer(mean), nn.Buffer(std)

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        result = self.model(((images.float() - self.mean) / self.std).permute(0, 3, 1, 2))
        logits = result.logits[0]
        # DETR has one more logit, for "no object"; later models score each class on its own.
        if logits.shape[-1] > self.classes:
            scores = logits.softmax(-1)[:, :-1] ** SOFTMAX_POWER
        else:
            scores = logits.sigmoid()
        centres, sizes = result.pred_boxes[0].split(2, -1)
        return scores, torch.cat([centres - sizes / 2, centres + sizes / 2], -1)


def export_detector(source: str, out: Path) -> None:
    """Write the model with that hub id, or in that folder, to the folder `out`."""
    transformers.logging.set_verbosity_error()
    with downloading(f"cannot load the detector {source}"):
        model = transformers.AutoModelForObjectDetection.from_pretrained(
            source, trust_remote_code=False, attn_implementation="eager", dtype=torch.float32
        )
        processor = transformers.AutoImageProcessor.from_pretrained(source, trust_remote_code=False)
    labels = [model.config.id2label[index] for index in range(model.config.num_labels)]
    unit = 1 / processor.rescale_factor if processor.do_rescale else 1.0
    mean, std = (processor.image_mean, processor.image_std) if processor.do_normalize else (0, 1)
    module = ScoredBoxes(model, len(labels), torch.tensor(mean) * unit, torch.tensor(std) * unit)

    # A model trained at one size gets that size; the others keep the frame's proportions.
    is_fixed = bool(processor.size.get("height"))
    usual = [1, processor.size["height"], processor.size["width"], 3] if is_fixed else USUAL_SIZE
    extremes = [usual if is_fixed else [1, side, side, 3] for side in (MIN_SIDE, MAX_SIDE)]
    axes = {} if is_fixed else {1: "H", 2: "W"}
    with staged(out) as folder:
        folder.mkdir()
        path = folder / "detector.onnx"
        try:
            proto = write_onnx(
                module.eval(), {"images": _noise(usual)}, {"images": axes}, OUTPUTS, path
            )
        except torch.onnx.OnnxExporterError as error:
            cause = first_line(error.__cause__ or error)
            raise BackendError(f"PyTorch cannot export {source}: {cause}") from error
        shapes = ShapeRange(extremes[0], usual, extremes[1])
        graph = GraphFile(path, file_sha256(path), {"images": shapes}, OUTPUTS)
        _check(graph, proto, module, _noise(usual if is_fixed else [1, 320, 256, 3]))
        write_description(graph, labels)


def _noise(shape: list[int]) -> Tensor:
    return torch.randint(256, shape, dtype=torch.uint8, generator=torch.Generator().manual_seed(0))


class _SameQueries(TorchFunctionMode):
    """Makes `topk` choose as the graph did, since libraries break tied scores differently."""

    def __init__(self, choices: list[Tensor]) -> None:
        super().__init__()
        self.choices = {indices.shape: indices for indices in choices}

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if func in (torch.topk, Tensor.topk):
            indices = self.choices.get(result.indices.shape, result.indices)
            return type(result)((result.values, indices))
        return result


@torch.no_grad()
def _check(graph: GraphFile, proto: onnx.ModelProto, module: ScoredBoxes, images: Tensor) -> None:
    choices = [node.output[1] for node in proto.graph.node if node.op_type == "TopK"]
    proto.graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, choices))
    probe = replace(graph, path=graph.path.with_stem("probe"), outputs=OUTPUTS + choices)
    onnx.save(proto, probe.path)
    actual = open_backend("onnxruntime", "cpu").load(probe).run({"images": images.numpy()})
    probe.path.unlink()
    with _SameQueries([torch.from_numpy(actual[name]) for name in choices]):
        expected = module(images)
    for name, values in zip(OUTPUTS, expected, strict=True):
        check_close(f"the detector's {name}", actual[name], values.numpy(), TOLERANCE)
