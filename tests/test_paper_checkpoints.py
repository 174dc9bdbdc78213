from pathlib import Path

import pytest
import torch
from authors_checkpoint import make_state, shrunk
from safetensors.torch import save_file

from utt_deploy import InputError
from utt_deploy.model.checkpoint import load_model, save_model


@pytest.fixture(scope="module")
def state():
    return make_state("swin", 1, shrunk)


def as_safetensors(state, path, dropped):
    save_file({key: value for key, value in state.items() if not key.startswith(dropped)}, path)


FORMS = {
    "bare": torch.save,
    "wrapped": lambda state, path: torch.save({"model": state, "iteration": 7}, path),
    "parallel": lambda state, path: torch.save({f"module.{k}": v for k, v in state.items()}, path),
    "safetensors": lambda state, path: as_safetensors(state, path, "det_decoder.bbox_embed"),
    "the other tied name": lambda state, path: as_safetensors(state, path, "box_head"),
}


@pytest.mark.parametrize("form", FORMS)
def test_sizes_come_from_the_shapes(state, form):
    FORMS[form](state, "model.pth")
    network = load_model("model.pth")
    config = network.config
    assert (config.backbone, config.width, config.ffn_width) == ("swin", 64, 128)
    assert (config.iterations, config.detector_layers, config.queries) == (1, 1, 30)
    assert config.labels == ["1", "person", "3", "4", "5"]
    assert network.detector.box_head[0][4].bias.equal(state["box_head.0.layers.2.bias"])


def test_half_precision_weights_are_widened_and_can_be_saved_as_ours(state):
    torch.save({k: v.half() if v.is_floating_point() else v for k, v in state.items()}, "model.pth")
    network = load_model("model.pth")
    assert {weight.dtype for weight in network.parameters()} == {torch.float32}
    save_model(network, Path("ours.safetensors"))
    torch.testing.assert_close(load_model("ours.safetensors").state_dict(), network.state_dict())


@pytest.mark.parametrize(
    ("key", "value", "fault"),
    [
        ("track_head.interact_layers.0.interact.fc1.weight", None, "missing"),
        ("query_embed.weight", None, "missing"),
        ("track_head.score_module.0.weight", torch.ones(3), "surplus"),
        ("sot_decoder.layers.1.norm1.bias", torch.ones(64), "surplus"),
        ("det_decoder.bbox_embed.0.layers.2.bias", torch.ones(4), "surplus"),
        ("encoder.layers.0.linear2.weight", torch.ones(3, 3), "of the wrong shape"),
        ("sot_decoder.norm.bias", torch.full([64], torch.nan), "not finite"),
    ],
)
def test_a_faulty_key_is_named_as_the_authors_name_it(state, key, value, fault):
    torch.save({k: v for k, v in (state | {key: value}).items() if v is not None}, "model.pth")
    with pytest.raises(InputError) as error:
        load_model("model.pth")
    assert str(error.value).endswith(f"utt-swin checkpoint: 1 keys {fault} ({key})")
