"""Many videos in one command, on threads and on Ray."""

import json
import os
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
import scene
from programs import wait_for

from utt_deploy.cli.track import main
from utt_deploy.runs.cluster import private_ray_environment

SOT = ["--mode", "sot", "--box", "30,30,40,50"]
OUT = ["--out", "out/{name}.jsonl"]


@pytest.fixture(autouse=True)
def archive(in_scratch_folder, model, video):
    for name in ("clips/a.mp4", "clips/é b.MOV", "clips/deep/a.mp4"):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(video, name)
    for stray in ("a.jpg", "notes.txt", "._a.mp4"):
        Path("clips", stray).write_text("stray")


@pytest.fixture
def alone(video):
    assert main([str(video), *SOT, "--threads", "1", "--out", "alone.jsonl"]) == 0
    return Path("alone.jsonl").read_text()


def results():
    return {str(one.relative_to("out")): one.read_text() for one in Path("out").rglob("*.jsonl")}


def test_a_bad_file_stops_no_other_and_a_rerun_does_only_what_is_left(alone, video, capsys):
    Path("clips/bad.mp4").write_text("no video")
    assert main(["clips", *SOT, *OUT]) == 2
    assert "bad: failed: " in capsys.readouterr().err
    assert results() == dict.fromkeys(["a.jsonl", "é b.jsonl", "deep/a.jsonl"], alone)
    shutil.copy(video, "clips/bad.mp4")
    Path("out/a.jsonl").write_text("cut short")
    assert main(["clips", *SOT, *OUT]) == 0
    assert sorted(Path(line).name for line in capsys.readouterr().out.splitlines()) == [
        "a.jsonl",
        "bad.jsonl",
    ]
    assert set(results().values()) == {alone}
    assert main(["clips", *SOT, *OUT, "--box", "240,150,50,40"]) == 0
    assert len(capsys.readouterr().out.splitlines()) == 4


def test_with_no_out_the_same_command_carries_on(capsys):
    for frames, written in (("2", 6), ("2", 0), ("3", 6)):
        assert main([".", *SOT, "--frames", frames]) == 0
        assert len(capsys.readouterr().out.splitlines()) == written
    assert len(list(Path("runs").iterdir())) == 2


def test_a_list_as_windows_saves_it(alone):
    text = 'My clips\r\n\r\n"é b.MOV"\r\n# later\r\n a.mp4 \r\ndeep/a.mp4\r\na.mp4\r\n'
    Path("clips/list.TXT").write_bytes(text.encode("utf-8-sig"))
    assert main(["clips/list.TXT", *SOT, "--out", "out/t.jsonl", "--stats", "out/s.json"]) == 0
    assert results() == {f"{name}/t.jsonl": alone for name in ("é b", "a-1", "a-2")}
    assert json.loads(Path("out/a-2/s.json").read_text())["frames"] == scene.FRAMES


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--out", "clips/{name}.mp4"], "also an input"),
        (["--out", "clips/tracked/{name}.mp4"], "a rerun would track it too"),
        (["--detector", "clips/notes.txt"], "belongs to one video"),
        (["--show"], "takes one source"),
        (["csi://0", "--ray"], "no streams"),
    ],
)
def test_refusals_change_nothing(options, message, capsys):
    before = set(Path().rglob("*"))
    assert main(["clips", *options]) == 2
    assert message in capsys.readouterr().err
    assert set(Path().rglob("*")) == before


def command(*arguments):
    return [str(Path(sys.executable).with_name("utt-track")), *arguments]


def sockets_of(processes):
    for process in processes:
        try:
            yield from process.net_connections()
        except psutil.Error:
            continue


def is_loopback(address):
    return not address or address.ip.removeprefix("::ffff:") in ("127.0.0.1", "::1")


CLUSTER = """
from ray.cluster_utils import Cluster
cluster = Cluster()
for _ in range(2):
    cluster.add_node(num_cpus=1, object_store_memory=80 << 20, include_dashboard=False)
print("address", cluster.address, flush=True)
input()
cluster.shutdown()
"""


@pytest.fixture
def two_nodes():
    with private_ray_environment() as private:
        environment, pipe = os.environ | private, subprocess.PIPE
        start = [sys.executable, "-c", CLUSTER]
        cluster = psutil.Popen(start, env=environment, stdin=pipe, stdout=pipe, text=True)
        try:
            address = next(line for line in cluster.stdout if line.startswith("address")).split()[1]
            yield address, environment, cluster
        finally:
            cluster.communicate("\n", timeout=60)


def test_two_nodes_redo_a_killed_workers_video(alone, two_nodes):
    address, environment, cluster = two_nodes
    scene.write_video("clips/0-long.mp4", (scene.picture(n % 2) for n in range(1500)))
    Path("clips/bad.mp4").write_text("no video")
    run = command("clips", *SOT, *OUT, "--ray", address)
    driver = subprocess.Popen(run, env=environment, stderr=subprocess.PIPE, text=True)

    def writer():
        for process in cluster.children(recursive=True):
            with suppress(psutil.Error):
                if any(file.path.endswith("0-long.jsonl") for file in process.open_files()):
                    return process

    wait_for(writer).kill()
    errors = driver.communicate(timeout=300)[1]
    assert driver.returncode == 2 and "1 of 5 sources failed: bad" in errors
    done = results()
    assert [json.loads(line)["frame"] for line in done.pop("0-long.jsonl").splitlines()] == [
        *range(1500)
    ]
    assert list(done.values()) == [alone] * 3
    processes = cluster.children(recursive=True)
    assert sum(one.name() == "raylet" for one in processes) == 2
    assert all(is_loopback(one.laddr) and is_loopback(one.raddr) for one in sockets_of(processes))
    Path("clips/bad.mp4").unlink()
    again = subprocess.run(run, env=environment, capture_output=True, text=True, check=True)
    assert "4 of 4 are already done" in again.stderr


def test_ray_on_this_machine(alone):
    subprocess.run(command("clips", *SOT, *OUT, "--ray"), check=True, timeout=300)
    assert list(results().values()) == [alone] * 3
