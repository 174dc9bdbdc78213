"""A bundle: a folder of ONNX graphs, and the manifest that is all the runtime knows of a model."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import ClassVar, Literal

from utt_deploy.errors import InputError
from utt_deploy.storage import file_sha256

FORMAT = "utt-deploy-bundle"
# Version 1 lacks the fields that have defaults below.
VERSION, READABLE_VERSIONS = 2, (1, 2)
MANIFEST = "manifest.json"
WEIGHTS = "model.safetensors"
TRACKING_GRAPHS = ("backbone", "target_encoder", "decoder", "target_transformer")
# A bundle that has this graph also takes padded targets, whose boxes are all zeros.
CROPPER = "cropper"
# Only in a model that has its own detector.
DETECTION_GRAPHS = ("deep_backbone", "detector", "detection_encoder")
# Only in a model that can look for a lost target in the whole frame.
SEARCH_GRAPHS = ("global_search", "identifier")
# Only in a model that can fit a box to its object without a search.
REFINER = "refiner"
# Training puts the cosine of two looks of one object above this, and of two objects below.
SAME_IDENTITY = 0.5
# In an int8 graph, the zero points of values that may be negative, and of those after a ReLU.
SIGNED_ZERO_POINT, RELU_ZERO_POINT = "zero_point", "relu_zero_point"
PADDING_GREY = 114
# The refiner sees a box as a square of half this side, in the middle of a patch.
CLOSE_UP_SIDE = 96

Precision = Literal["fp32", "fp16", "int8"]


@dataclass(frozen=True)
class ShapeRange:
    """The shapes that an input may have, and the one that TensorRT tunes its kernels for."""

    min: list[int]
    opt: list[int]
    max: list[int]


@dataclass(frozen=True)
class GraphFile:
    """An ONNX file with the shapes of its inputs and the names of its outputs, both in order."""

    path: Path
    sha256: str
    inputs: dict[str, ShapeRange]
    outputs: list[str]
    precision: str = "fp32"
    # Whether it has deformable attention, as a Gather of rows and a MatMul that sums them.
    sums_rows: bool = False
    reference_sha256: str | None = None

    @property
    def reference_path(self) -> Path:
        """One call's inputs and outputs, to check a TensorRT engine with."""
        return self.path.with_suffix(".npz")

    def to_json(self) -> dict:
        fields = asdict(self)
        return {"file": fields.pop("path").name, **fields}

    @classmethod
    def from_json(cls, folder: Path, fields: dict) -> "GraphFile":
        fields = dict(fields)
        inputs = {name: ShapeRange(**shapes) for name, shapes in fields.pop("inputs").items()}
        return cls(folder / Path(fields.pop("file")).name, inputs=inputs, **fields)


@dataclass(frozen=True)
class ViewRules:
    """How frames are cut into views for a model, and how much one call may hold."""

    crop_size: int
    crop_context: float
    pool_context: float
    side_multiple: int
    max_side: int
    max_views: int
    max_targets: int
    # What a view shows outside the frame, in training and in tracking alike.
    padding_value: int = PADDING_GREY
    # If set, detected objects share the whole frame, at this short side or at most this long one.
    frame_sides: list[int] | None = None
    min_side: ClassVar[int] = 32
    # A larger frame is cut into views on the CPU.
    max_cropped_side: ClassVar[int] = 4096
    # The global search sees about this many pixels at a time.
    tile_sides: ClassVar[tuple[int, int]] = (608, 352)

    @property
    def target_size(self) -> float:
        """The size in view pixels, as the root of the area, at which targets are best seen."""
        return self.crop_size / self.crop_context


@dataclass(frozen=True)
class Bundle:
    folder: Path
    name: str
    precision: str
    views: ViewRules
    graphs: dict[str, GraphFile]
    labels: list[str]

    def write_manifest(self) -> None:
        manifest = {
            "format": FORMAT,
            "version": VERSION,
            "name": self.name,
            "precision": self.precision,
            "views": asdict(self.views),
            "labels": self.labels,
            "graphs": {name: graph.to_json() for name, graph in self.graphs.items()},
        }
        (self.folder / MANIFEST).write_text(json.dumps(manifest, indent=1), encoding="utf-8")


def is_bundle(folder: Path) -> bool:
    """Whether the folder was made by an export, of any version and in any state of repair."""
    return (folder / MANIFEST).is_file() and FORMAT.encode() in (folder / MANIFEST).read_bytes()


def read_bundle(folder: Path) -> Bundle:
    """Open a bundle, and check that its graphs are the ones that were exported."""
    if not (folder / MANIFEST).is_file():
        cause = f"it is not a folder with a {MANIFEST}" if folder.exists() else "it does not exist"
        raise InputError(f"{folder} is not a bundle: {cause}; utt-export makes one")
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
        written_as = manifest["format"], manifest["version"]
        if written_as not in [(FORMAT, version) for version in READABLE_VERSIONS]:
            raise InputError(
                f"{folder} has format {written_as}, but this release reads {(FORMAT, VERSION)}; "
                "upgrade utt-deploy or export it again"
            )
        views, labels = ViewRules(**manifest["views"]), manifest.get("labels", [])
        names = TRACKING_GRAPHS + DETECTION_GRAPHS * bool(labels)
        names += SEARCH_GRAPHS * (SEARCH_GRAPHS[0] in manifest["graphs"])
        names += tuple(name for name in (REFINER, CROPPER) if name in manifest["graphs"])
        graphs = {name: GraphFile.from_json(folder, manifest["graphs"][name]) for name in names}
        bundle = Bundle(folder, manifest["name"], manifest["precision"], views, graphs, labels)
    except InputError:
        raise
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{folder / MANIFEST} is not a bundle's manifest: {error!r}") from error
    for graph in graphs.values():
        if not graph.path.is_file() or file_sha256(graph.path) != graph.sha256:
            raise InputError(f"{graph.path} is missing or damaged; copy or export the bundle again")
    return bundle
