"""Starting a backbone from a classifier that was trained on ImageNet."""

import re

from safetensors.torch import load_file
from torch import Tensor, nn

from utt_deploy.downloads import downloading
from utt_deploy.model.network import UnifiedTracker

CLASSIFIERS = {
    "mobilenet": "timm/mobilenetv4_conv_small.e2400_r224_in1k",
    "resnet50": "timm/resnet50.a1_in1k",
    "swin": "timm/swin_tiny_patch4_window7_224.ms_in1k",
}
# The parts of our backbones that no classifier has.
OWN_KEYS = re.compile(r"(from_fine|from_coarse|fuse|norm\d)\.|.*relative_position_index")


def is_pretrained(key: str) -> bool:
    key = key.removeprefix("refiner.")
    return key.startswith("backbone.") and not OWN_KEYS.match(key.removeprefix("backbone."))


def load_imagenet(network: UnifiedTracker) -> None:
    from huggingface_hub import hf_hub_download

    kind, backbone = network.config.backbone, network.get_submodule("backbone")
    with downloading(f"cannot download {CLASSIFIERS[kind]}, which --no-imagenet does without"):
        theirs = load_file(hf_hub_download(CLASSIFIERS[kind], "model.safetensors"))
    if kind == "mobilenet":
        theirs = _as_our_mobilenet(theirs, backbone)
    elif kind == "swin":
        theirs = {_as_our_swin(key): tensor for key, tensor in theirs.items()}
    ours = backbone.state_dict()
    backbone.load_state_dict(ours | {key: theirs[key] for key in ours if not OWN_KEYS.match(key)})


def _as_our_swin(key: str) -> str:
    """timm counts a merge with the stage after it. Old files, as we do, with the one before."""
    return re.sub(r"layers\.(\d)\.downsample", lambda m: f"layers.{int(m[1]) - 1}.downsample", key)


def _as_our_mobilenet(theirs: dict[str, Tensor], backbone: nn.Module) -> dict[str, Tensor]:
    """timm's layers run in the same order as ours."""
    layers = [("conv_stem", "bn1")]
    layers += [(f"blocks.{s}.{b}.conv", f"blocks.{s}.{b}.bn1") for s in (0, 1) for b in (0, 1)]
    for block in range(6):
        for part in ("dw_start", "pw_exp", "dw_mid", "pw_proj"):
            if f"blocks.2.{block}.{part}.conv.weight" in theirs:
                layers.append((f"blocks.2.{block}.{part}.conv", f"blocks.2.{block}.{part}.bn"))
    ours = (
        (name, module)
        for name, module in backbone.named_modules()
        if isinstance(module, nn.Conv2d | nn.BatchNorm2d) and not OWN_KEYS.match(name)
    )
    names = (name for pair in layers for name in pair)
    return {
        f"{our_name}.{key}": theirs[f"{their_name}.{key}"]
        for their_name, (our_name, module) in zip(names, ours, strict=True)
        for key in module.state_dict()
    }
