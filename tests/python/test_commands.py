"""`seqweave plan` and `seqweave doctor`."""

import json
import re
import subprocess
from xml.etree import ElementTree

import pytest

import seqweave
from seqweave import Placement, Topology, masks
from test_cli import PROGRAM
from test_topology import PATHS, PEERS

FLUX = {"tokens": 4096, "text_tokens": 512, "heads": 24, "head_dim": 128}


def command(*arguments, **options):
    line = [PROGRAM, *map(str, arguments)]
    return subprocess.run(line, capture_output=True, text=True, timeout=240, **options)


@pytest.mark.parametrize("wire", [None, "fp8"])
def test_the_command_agrees_with_python(tmp_path, wire):
    files = ["--svg", "a.svg", "--trace", "a.json", "--save-topology", "machine.json"]
    line = ["plan", "--model", "flux-1024", *(["--wire", wire] if wire else []), "--topology"]
    finished = command(*line, "-", "--json", *files, input=PATHS + PEERS, cwd=tmp_path)
    report = json.loads(finished.stdout)
    topology = Topology.load(tmp_path / "machine.json")
    plan = seqweave.plan(**FLUX, topology=topology, wire=wire)
    assert report["candidates"] == [vars(candidate) for candidate in plan.candidates]
    assert (report["strategy"], report["reason"]) == (plan.strategy, plan.reason)
    assert ElementTree.parse(tmp_path / "a.svg").getroot().tag.endswith("svg")
    assert json.loads((tmp_path / "a.json").read_text())["otherData"]["strategy"] == plan.strategy
    table = command(*line, "machine.json", cwd=tmp_path).stdout
    assert re.search(rf"\* {plan.strategy} +{1e3 * plan.predicted_seconds:.3g} ms", table)


@pytest.mark.parametrize(
    ("flags", "predictor", "density"),
    [
        (["--top-k", 0.1], masks.TopK(0.1), 0.1),
        (["--top-k", 0.5, "--placement", "placed", "--block-size", 48], masks.TopK(0.5, 48), 0.5),
        (["--top-p", 0.8, "--block-size", "128,64"], masks.TopP(0.8, (128, 64)), 0.2),
    ],
)
def test_the_command_plans_for_predictors(flags, predictor, density):
    line = ["plan", "--model", "flux-1024", "--topology", "pcie5", "--gpus", 3, *flags]
    report = json.loads(command(*line, "--json").stdout)
    options = {"mask": predictor, "placement": Placement.contiguous(4096, 3, predictor)}
    plan = seqweave.plan(**FLUX, **options, topology=Topology.preset("pcie5", gpus=3))
    assert report["candidates"] == [vars(candidate) for candidate in plan.candidates]
    assert (report["strategy"], report["density"]) == (plan.strategy, density)
    assert ("density is a guess" in command(*line).stdout) == ("--top-p" in flags)


def test_a_predictor_replaces_the_windows_of_a_model():
    line = ["plan", "--topology", "pcie5", "--gpus", 2, "--strategy", "demand", "--json"]
    report = json.loads(command(*line, "--text-tokens", 0, "--top-k", 0.2).stdout)
    assert report["mask"] == "top-k 0.2, blocks of 128 x 128"
    assert report["bytes_moved"] == 2 * 115200 * 24 * 128 * 2


@pytest.mark.parametrize("mask", [[], ["--window", "1,1,1"], ["--density", 0.5]])
def test_a_seed_changes_the_mask_or_gets_a_note(mask):
    line = ["plan", "--model", "small", "--topology", "pcie5", "--gpus", 2, "--json", *mask]
    plain, seeded = (json.loads(command(*line, *seed).stdout) for seed in ([], ["--seed", 1]))
    is_random = "--density" in mask
    assert (seeded["density"] != plain["density"]) == is_random
    added = [note for note in seeded["notes"] if note not in plain["notes"]]
    assert added == ([] if is_random else ["--seed has no effect, since the mask is not random."])


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--topology", "pcie9"], "--topology is 'pcie9'; expected"),
        (["--topology", "detect", "--gpus", 2], "--gpus has no meaning"),
        (["--topology", "pcie4", "--card", "v100"], "card is 'v100'"),
        (["--placement", "best"], "--placement is 'best'"),
        (["--top-k", 0], "density is 0; expected"),
        (["--top-p", "nan"], "p is nan; expected"),
        (["--top-k", 0.2, "--top-p", 0.9], "--top-k excludes --top-p"),
        (["--top-k", 0.2, "--mask", "dense"], "--mask excludes --top-k"),
        (["--top-p", 0.9, "--window", "1,1,1"], "--window excludes --top-p"),
        (["--top-p", 0.9, "--seed", 1], "--seed excludes --top-p"),
        (["--top-k", 0.2, "--block-size", 0], "--block-size is 0; expected"),
        (["--svg", "missing/a.svg"], "--svg 'missing/a.svg' cannot be written"),
    ],
)
def test_bad_flags(flags, message):
    finished = command("plan", "--model", "small", *flags)
    assert (finished.returncode, finished.stdout) == (2, "")
    assert message in finished.stderr


def test_doctor_checks_the_transports_and_repairs_the_calibration(device, tmp_path, monkeypatch):
    path = tmp_path / "calibration.json"
    path.write_text("{")
    monkeypatch.setenv("SEQWEAVE_CALIBRATION", str(path))
    finished = command("doctor", "--json", "--device", device.type)
    report = json.loads(finished.stdout)
    assert (finished.returncode, report["passed"]) == (0, True), report["problems"]
    assert [*json.loads(path.read_text())["devices"].values()] == [report["calibration"]["rates"]]
    assert report["transports"][0]["transport"] == ("shm" if device.type == "cpu" else "staged")
    assert all(one["passed"] and one["bytes_moved"] > 0 for one in report["transports"])


def test_doctor_says_what_to_do(tmp_path, monkeypatch):
    monkeypatch.setenv("SEQWEAVE_CALIBRATION", str(tmp_path))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    finished = command("doctor", "--device", "cuda")
    assert finished.returncode == 1
    for words in ("no GPU can be used", "CUDA_VISIBLE_DEVICES", "set SEQWEAVE_CALIBRATION"):
        assert words in " ".join(finished.stdout.split())
