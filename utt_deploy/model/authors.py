"""State dicts as the paper's authors' code (Flowerfan/Trackron) names them."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping

from torch import Tensor

from utt_deploy.model.config import PaperConfig

# Applied in order, these turn one of our keys into theirs.
RENAMES = (
    (r"^projection\.", "tracking_proj."),
    (r"^detector\.projection\.", "detection_proj."),
    (r"^detector\.encoder\.", "encoder.layers."),
    (r"^detector\.decoder\.", "det_decoder.layers."),
    (r"^detector\.", ""),
    (r"^(box_head\.\d+)\.([024])\.", lambda key: f"{key[1]}.layers.{int(key[2]) // 2}."),
    (r"^decoder\.(.*)cross_attn", r"decoder.\1multihead_attn"),
    (r"^(decoder|proposal)\.", r"sot_\1."),
    (r"^transformer\.iterations\.(\d+)\.box_head\.", r"track_head.box_module.\1."),
    (r"^transformer\.iterations\.(\d+)\.deltas\.", r"track_head.box_module.\1.3."),
    (r"^transformer\.iterations\.", "track_head.interact_layers."),
    (r"\.interact\.([03])\.", lambda key: f".interact.fc{int(key[1]) // 3 + 1}."),
    (r"\.interact\.([14])\.", lambda key: f".interact.norm{int(key[1]) // 3 + 1}."),
    (r"\.ffn\.([02])\.", lambda key: f".linear{int(key[1]) // 2 + 1}."),
)
# Their second name for the box heads. A safetensors file keeps only one name of a shared tensor.
BOX_HEAD, BOX_HEAD_ALIAS = "box_head.", "det_decoder.bbox_embed."
# Swin's norm for a map that nothing reads.
UNUSED = ("backbone.norm0.weight", "backbone.norm0.bias")
OWN_PARTS = ("track_head.", "sot_decoder.", "sot_proposal.", "tracking_proj.", "det_decoder.")


def is_authors(keys: Iterable[str]) -> bool:
    return any(key.startswith(OWN_PARTS) for key in keys)


def authors_key(key: str) -> str:
    for pattern, replacement in RENAMES:
        key = re.sub(pattern, replacement, key)  # type: ignore[call-overload]
    return key


def without_spares(state: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """The state dict with each tensor once, and without those that no result depends on."""
    kept = {key: tensor for key, tensor in state.items() if key not in UNUSED}
    for key, tensor in state.items():
        if key.startswith(BOX_HEAD_ALIAS):
            # Under two names with two values it stays, to be reported as surplus.
            first = kept.setdefault(BOX_HEAD + key.removeprefix(BOX_HEAD_ALIAS), tensor)
            if first.equal(tensor):
                del kept[key]
    return kept


def infer_config(state: Mapping[str, Tensor]) -> PaperConfig:
    """The sizes that the shapes reveal; the paper's where a key is missing."""

    def commonest(pattern: str, usual: int) -> int:
        rows = (t.shape[0] for key, t in state.items() if t.ndim and re.fullmatch(pattern, key))
        return next(iter(Counter(rows).most_common(1)), (usual,))[0]

    def depth(prefix: str, usual: int) -> int:
        """A few stray keys do not make a layer, and a few missing ones do not unmake it."""
        layers = Counter(
            int(m[1]) for key in state if (m := re.match(rf"{prefix}\.(\d\d?)\.", key))
        )
        most = max(layers.values(), default=0)
        return max((i + 1 for i, keys in layers.items() if 2 * keys > most), default=usual)

    paper = PaperConfig()
    is_swin = any(key.startswith("backbone.layers.") for key in state)
    backbone = "swin" if is_swin else paper.backbone
    return PaperConfig(
        name=f"utt-{backbone}",
        backbone=backbone,
        width=commonest(r".*\.linear2\.weight", paper.width),
        ffn_width=commonest(r".*\.linear1\.weight", paper.ffn_width),
        decoder_layers=depth(r"sot_decoder\.layers", paper.decoder_layers),
        iterations=depth(r"track_head\.interact_layers", paper.iterations),
        encoder_layers=depth(r"encoder\.layers", paper.encoder_layers),
        detector_layers=depth(r"det_decoder\.layers", paper.detector_layers),
        queries=commonest(r"query_embed\.weight", paper.queries),
        classes=commonest(r"class_head\.\d+\.weight", paper.classes),
    )
