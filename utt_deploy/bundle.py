"""A bundle: a folder of ONNX graphs, and the manifest that is all the runtime knows of a model."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path

from utt_deploy.errors import InputError
from utt_deploy.storage import file_sha256

FORMAT = "utt-deploy-bundle"
VERSION = 1
MANIFEST = "manifest.json"
WEIGHTS = "model.safetensors"
GRAPHS = ("backbone", "target_encoder", "decoder", "target_transformer")
# What a view shows outside the frame, in training and in tracking alike.
PADDING_GREY = 114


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

    def to_json(self) -> dict:
        fields = asdict(self)
        return {"file": fields.pop("path").name, **fields}

    @classmethod
    def from_json(cls, folder: Path, fields: dict) -> "GraphFile":
        inputs = {name: ShapeRange(**shapes) for name, shapes in fields["inputs"].items()}
        return cls(folder / Path(fields["file"]).name, fields["sha256"], inputs, fields["outputs"])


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

    def write_manifest(self) -> None:
        manifest = {
            "format": FORMAT,
            "version": VERSION,
            "name": self.name,
            "precision": self.precision,
            "views": asdict(self.views),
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
        if written_as != (FORMAT, VERSION):
            raise InputError(
                f"{folder} has format {written_as}, but this release reads {(FORMAT, VERSION)}; "
                "upgrade utt-deploy or export it again"
            )
        graphs = {name: GraphFile.from_json(folder, manifest["graphs"][name]) for name in GRAPHS}
        views = ViewRules(**manifest["views"])
        bundle = Bundle(folder, manifest["name"], manifest["precision"], views, graphs)
    except InputError:
        raise
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{folder / MANIFEST} is not a bundle's manifest: {error!r}") from error
    for graph in graphs.values():
        if not graph.path.is_file() or file_sha256(graph.path) != graph.sha256:
            raise InputError(f"{graph.path} is missing or damaged; copy or export the bundle again")
    return bundle
