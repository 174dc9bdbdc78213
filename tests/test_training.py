import os
import socket
import subprocess
import sys
from pathlib import Path

import layouts
import numpy as np
import pytest
import torch
from authors_checkpoint import make_state, shrunk

from utt_deploy.cli.train import main
from utt_deploy.model.checkpoint import load_model
from utt_deploy.training import loop, outliner, trainer
from utt_deploy.training.set_loss import set_loss

QUICK = ["--no-imagenet", "--clips", "2", "--device", "cpu"]
LAYOUTS = ["coco", "crowdhuman", "lasot", "got10k", "trackingnet", "video", "mot"]


@pytest.fixture
def batches(monkeypatch):
    seen, learn = [], loop.Run._learn
    monkeypatch.setattr(loop.Run, "_learn", lambda run, o, b: seen.append(b) or learn(run, o, b))
    return seen


def weights(folder):
    (path,) = Path(folder).glob("*.safetensors")
    return load_model(path).state_dict()


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout_gives_boxes_that_lie_on_their_objects(layout, batches):
    getattr(layouts, layout)("data")
    assert main(["data", "run", *QUICK, "--steps", "4"]) == 0
    assert weights("run")["transformer.iterations.0.deltas.weight"].any()
    # The objects are garish, and their background is dull.
    inside, overall = [], []
    for batch in batches:
        if "padding" not in batch and "masks" in batch:  # The refiner's boxes are in box sizes.
            batch = batch | {
                "truth": batch["truth"][:, :, None] * 48 + 24,
                "visible": batch["visible"][..., None],
            }
        if batch["truth"].ndim == 4:  # The search takes its views by clip.
            batch = {name: part.flatten(0, 1) for name, part in batch.items()}
        for image, truth, visible in zip(
            *(batch[k] for k in ("images", "truth", "visible")), strict=True
        ):
            left, top, right, bottom = truth[0].clamp(min=0).int()
            if visible[0] > 0.8:
                inside.append(image[top:bottom, left:right].float().std((0, 1)).mean())
                overall.append(image.float().std((0, 1)).mean())
    assert np.median(np.divide(inside, overall)) > 1.5


def test_a_killed_run_resumes_to_the_same_weights(monkeypatch, capsys):
    layouts.coco("stills", in_tar=True)
    layouts.mot("crowds")
    options = [*QUICK, "--steps", "5", "--save-every", "2"]
    assert main(["stills", "crowds", "whole", *options]) == 0
    with monkeypatch.context() as patch:
        patch.setattr(loop, "is_mot_step", lambda step: sys.exit() if step == 4 else step % 2 == 0)
        with pytest.raises(SystemExit):
            main(["stills", "crowds", "killed", *options])
    assert main(["stills", "killed", *options]) == 2
    assert "another setting of data" in capsys.readouterr().err
    assert main(["stills", "crowds", "killed", *options, "--workers", "1"]) == 0
    torch.testing.assert_close(weights("killed"), weights("whole"), atol=0, rtol=0)


@pytest.mark.parametrize("form", ["nano", "paper"])
def test_a_search_is_trained_on_longer_and_longer_clips_and_changes_nothing_else(form, batches):
    layouts.coco("data")
    options = ["--init", "utt-nano", "--steps", "0", "--search", form, "--clips", "1"]
    assert main(["data", "run", *options, "--search-steps", "9"]) == 0
    assert [batch["images"].shape[1] for batch in batches[::2]] == [2, 3, 4, 5, 6]
    before, after = load_model("utt-nano").state_dict(), weights("run")
    changed = {key for key, new in after.items() if key not in before or not new.equal(before[key])}
    assert {key.split(".")[0] for key in changed} == {"search"}
    assert after["search.heads.0.2.weight"].any()


def test_a_refiner_is_trained_on_photographs_and_changes_nothing_else(capsys):
    layouts.coco("data")
    layouts.mot("crowds")
    options = ["--init", "utt-nano", "--steps", "0", "--refiner-steps", "2", "--clips", "2"]
    assert main(["data", "run", *options]) == 0
    before, after = load_model("utt-nano").state_dict(), weights("run")
    assert after.keys() == before.keys()
    assert {key.split(".")[0] for key in after if not after[key].equal(before[key])} == {"refiner"}
    assert main(["crowds", "other", *options]) == 2
    assert "only from photographs" in capsys.readouterr().err


def test_fine_tuning_in_mixed_precision_stays_near_its_start():
    layouts.coco("data")
    options = ["--init", "utt-nano", "--steps", "2", "--clips", "1", "--precision", "bf16"]
    assert main(["data", "run", *options]) == 0
    key = "proposal.output.weight"
    assert 0 < (weights("run")[key] - load_model("utt-nano").state_dict()[key]).abs().max() < 0.01


@pytest.mark.parametrize(("layout", "labels"), [("coco", ["boat", "kite"]), ("mot", None)])
def test_the_papers_model_trains_every_head(layout, labels, capsys):
    getattr(layouts, layout)("data")
    torch.save({"model": make_state("swin", 1, shrunk)}, "model.pth")
    options = ["--init", "model.pth", "--steps", "2", "--clips", "1", "--frame-sides", "96", "128"]
    assert main(["data", "run", *options]) == 0
    assert ", detection " in capsys.readouterr().err
    before, after = load_model("model.pth"), load_model("run/utt-swin.safetensors")
    assert after.config.labels == (labels or before.config.labels)
    assert after.config.views.frame_sides == [96, 128]
    pairs = zip(before.named_parameters(), after.parameters(), strict=True)
    unchanged = [name for (name, old), new in pairs if old.equal(new)]
    # No box is large enough for the coarser levels, but they still decay.
    assert [name for name in unchanged if not name.startswith("projection")] == []


def test_the_set_loss_is_least_for_the_truth_in_any_order():
    truth, classes = (
        torch.tensor([[0.1, 0.1, 0.3, 0.5], [0.6, 0.2, 0.8, 0.4]]),
        torch.tensor([0, 1]),
    )
    placed = torch.tensor([[0.7, 0.3, 0.2, 0.2], [0.5, 0.5, 0.1, 0.1], [0.2, 0.3, 0.2, 0.4]])
    logits = torch.tensor([[-9.0, 9], [-9, -9], [9, -9]])
    assert set_loss(logits, placed, classes, truth) < 1e-4
    assert set_loss(logits, placed, classes.flip(0), truth) > 5
    assert set_loss(logits, placed + 0.05, classes, truth) > 1
    assert set_loss(logits, placed, classes[:0], truth[:0]) > 5


def test_two_ranks_on_loopback_train_one_model_from_different_clips():
    layouts.coco("data")
    options = [*QUICK, "--steps", "2"]
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    launch = (
        f"torch.distributed.run --nproc-per-node 2 --master-addr 127.0.0.1 --master-port {port}"
    )
    command = [sys.executable, "-m", *launch.split(), "-m", "utt_deploy.training", "data", "two"]
    subprocess.run([*command, *options], check=True, env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"})
    assert main(["data", "one", *options]) == 0
    assert torch.load("two/state.pt")["settings"]["processes"] == 2
    key = "proposal.output.weight"
    assert 0 < (weights("two")[key] - weights("one")[key]).abs().max() < 0.02


def test_outlines_are_labelled_once(monkeypatch, capsys):
    prompts = []

    def diamonds(self, photo, xyxy):
        prompts.extend(xyxy)
        corners = xyxy.reshape(-1, 2, 2).transpose(0, 2, 1) @ [[0, 0.5, 1, 0.5], [1, 0.5, 0, 0.5]]
        corners[:, 1] = np.roll(corners[:, 1], 1, 1)
        # The second is too unsure to be used.
        return [{"points": c.T.tolist(), "score": s} for c, s in zip(corners, (1, 0), strict=True)]

    monkeypatch.setattr(outliner.Outliner, "__init__", lambda *_: None)
    monkeypatch.setattr(outliner.Outliner, "outlines", diamonds)
    layouts.coco("data")
    for steps in "12":
        assert main(["data", "run", *QUICK, "--outline", "--steps", steps]) == 0
        assert "24 objects, 18 with outlines" in capsys.readouterr().err
    assert len(prompts) == 12


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda: Path("data/train2017/3.jpg").unlink(), "lists 3.jpg, but"),
        (lambda: [p.write_text("?") for p in Path("data").rglob("*.jpg")], "not a readable image"),
        (lambda: layouts.write("data/annotations.json", "[]"), "not a COCO or CrowdHuman file"),
        (lambda: layouts.write("run/notes.txt", "mine"), "not a run's folder (notes.txt)"),
        (lambda: layouts.write(f"run/{trainer.STATE}", "?"), "not a run that utt-train can resume"),
        (lambda: Path("data/annotations").rename("gone"), "has no labels in the COCO"),
    ],
)
def test_bad_input(spoil, message, capsys):
    layouts.coco("data")
    spoil()
    assert main(["data", "run", *QUICK, "--steps", "1", "--workers", "1"]) == 2
    assert message in capsys.readouterr().err.splitlines()[-1]
