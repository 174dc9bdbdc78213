"""Synthetic checkpoints with the keys and shapes that the paper's authors' code saves.

The arrays in reference/ were recorded with seed 0, so every number here has to stay as it is.
"""

import json
import re
import zlib
from pathlib import Path

import numpy as np
import torch

REFERENCE = Path(__file__).parent / "reference"
# A matrix has deviation gain / sqrt(inputs), by the first pattern that its key matches.
# A negative gain also gives each row a mean of zero.
GAINS = {
    r"^backbone\.(conv1|patch_embed)": 1.4,
    r"^backbone\.layer\d.*downsample": -1.3,
    r"^backbone\.layer\d": -1.5,
    r"^(tracking|detection)_proj": -1.0,
    r"^sot_proposal\.conv1|interact\.fc1": 0.045,
    r"^sot_proposal\.conv5": -0.9,
    r"^sot_proposal": -1.6,
    r"^track_head\.box_module\.\d\.3": -0.1,
    r"^box_head\.\d\.layers\.2": -0.4,
    r"^class_head": -1.2,
    r"^det_decoder.*(out_proj|output_proj|linear2)": -0.4,
    r"sampling_offsets": 0.25,
    r"in_proj_weight|qkv": 1.3,
    r"self_attn\.out_proj|attn\.proj": 0.4,
    r"linear2|mlp\.fc2": -0.7,
    r"output_proj": 0.8,
    r"multihead_attn\.out_proj": 0.5,
}
# The mean and deviation of everything else.
SPREADS = {
    r"^level_embed|^query_embed|bias_table$": (0, 1),
    r"running_var$": (1, 0.25),
    r"\.bn3\.weight$": (0.4, 0.04),
    r"weight$": (1, 0.1),
    r"sampling_offsets\.bias$": (0, 1.5),
    r"^track_head\.box_module\.\d\.3": (0, 0.01),
}


def key_shapes(backbone):
    shapes = json.loads((REFERENCE / "keys.json").read_bytes())
    return shapes["shared"] | shapes[backbone]


def make_state(backbone, seed=0, keep=lambda key, shape: shape):
    """`keep` may give a key another shape, or None to leave it out."""
    shapes = {key: keep(key, shape) for key, shape in key_shapes(backbone).items()}
    state = {key: _tensor(key, shape, seed) for key, shape in shapes.items() if shape is not None}
    _make_detections_plausible(state)
    _make_corners_plausible(state)
    heads = {key: value for key, value in state.items() if key.startswith("box_head")}
    return state | {key.replace("box_head", "det_decoder.bbox_embed"): heads[key] for key in heads}


def shrunk(key, shape):
    """Heads of one layer, an eighth of the width, 30 queries and 5 classes."""
    if key.startswith("backbone"):
        return shape
    if re.search(r"(layers|module|head)\.[1-5]\.", key) and not key.startswith("box_head.0."):
        return None
    if "sampling_offsets" in key or "attention_weights" in key:
        return [shape[0], *(side // 8 for side in shape[1:])]
    if "_proj." in key and len(shape) == 4:
        return [shape[0] // 8, *shape[1:]]
    return [{500: 30, 20: 5}.get(side, side // 8 if side >= 64 else side) for side in shape]


def _lookup(table, key, default):
    return next((value for pattern, value in table.items() if re.search(pattern, key)), default)


def _tensor(key, shape, seed):
    if key.endswith("num_batches_tracked"):
        return torch.tensor(1000)
    if key.endswith("relative_position_index"):
        cells = torch.cartesian_prod(torch.arange(7), torch.arange(7))
        return (cells[:, None] - cells + 6) @ torch.tensor([13, 1])
    stream = np.random.RandomState((zlib.crc32(key.encode()) + seed) % 2**32)
    values = stream.uniform(-(3**0.5), 3**0.5, shape)
    if len(shape) == 1 or re.search(next(iter(SPREADS)), key):
        mean, deviation = _lookup(SPREADS, key, (0, 0.08))
        return torch.from_numpy(mean + deviation * values).float()
    gain = _lookup(GAINS, key, 1.0)
    if gain < 0:
        values -= values.mean(1, keepdims=True)
    values *= abs(gain) / values[0].size ** 0.5
    return torch.from_numpy(values).float()


def _make_detections_plausible(state):
    """Small boxes and low scores, except for some queries that lean towards two classes."""
    state["box_head.0.layers.2.bias"][2:] -= 1.8
    for key in state:
        if re.fullmatch(r"class_head\.\d\.bias", key):
            state[key] -= 5.5
    classes = state[max(key for key in state if re.fullmatch(r"class_head\.\d\.weight", key))]
    for every, label in {10: 1, 30: 4}.items():
        contents = state["query_embed.weight"][::every, classes.shape[1] :]
        contents += (
            torch.linspace(13, 0, len(contents), dtype=torch.double).float().outer(classes[label])
        )


def _make_corners_plausible(state):
    """Two heat maps that are alike, but for a peak in the first cell and one in the last."""
    constant = {"0.weight": 0, "0.bias": 1, "1.weight": 1, "1.bias": 0}
    for name, value in (constant | {"1.running_mean": 0, "1.running_var": 1}).items():
        state[f"sot_proposal.conv3.{name}"][0] = value
        state[f"sot_proposal.conv4.{name}"][:2] = value
    # The constant channel meets the zero padding only along the edges.
    state["sot_proposal.conv4.0.weight"][[0, 0, 1, 1], 0, [0, 1, 2, 1], [1, 0, 1, 2]] = -1
    output = state["sot_proposal.conv5.weight"][..., 0, 0]
    output[1] = 0.95 * output[0] + 0.25 * output[1]
    output[:, :2] = 4.8 * torch.eye(2)
