"""`seqweave run`."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file

import seqweave
from support import check, expand, joined, plain_attention, qkv, tile_windows, with_text

BUILT = Path(seqweave.__file__).parents[2] / "bin" / "seqweave"
PROGRAM = BUILT if BUILT.exists() else shutil.which("seqweave")
TINY = ["--model", "small", "--grid", "2,8,12", "--heads", "2", "--tile", "1,4,4"]


def run(*arguments, cwd=None):
    command = [PROGRAM, "run", "--repeats", "1", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=240, cwd=cwd)


def report(*arguments):
    finished = run("--json", *arguments)
    assert finished.returncode == 0, finished.stdout + finished.stderr
    return json.loads(finished.stdout)


def test_no_arguments():
    finished = run()
    assert finished.returncode == 0, finished.stderr
    for word in ("ms", "TFLOP/s", "between ranks", "against fp64", "passed", "kernel", "transport"):
        assert word in finished.stdout


def test_a_model_on_three_ranks(device, strategy):
    shape = ["--model", "cogvideox-5b", "--grid", "3,10,10", "--heads", 6]
    result = report(*shape, "--ranks", 3, "--strategy", strategy, "--device", device.type)
    assert result["passed"]
    assert 0 < result["error"] <= result["tolerance"] < 0.05
    assert (result["strategy"], result["ranks"], result["text_tokens"]) == (strategy, 3, 226)
    assert result["flops"] == 4 * (300 + 226) ** 2 * 6 * 64
    assert result["setup"] == ("CPU ranks" if device.type == "cpu" else "scale model")


def test_a_random_mask():
    result = report(
        "--model", "flux-1024", "--heads", 1, "--density", 0.2, "--block-size", "64,128"
    )
    assert result["passed"]
    assert result["density"] == pytest.approx(0.2, abs=0.03)


def test_tensors_from_a_file_and_back(device, tmp_path):
    video, text = qkv(300, 3, batch=2), qkv(10, 3, batch=2)
    keep = torch.rand(1, 3, 5, 5) < 0.5
    valid = torch.rand(2, 310) < 0.8
    names = ["q", "k", "v", "text_q", "text_k", "text_v", "key_valid", "text_valid", "mask"]
    tensors = [*video, *text, valid[:, :300].clone(), valid[:, 300:].clone(), keep]
    save_file(dict(zip(names, tensors, strict=True)), tmp_path / "in", {"format": "pt"})
    files = ["--input", tmp_path / "in", "--output", tmp_path / "out"]
    assert report(*files, "--block-size", 64, "--ranks", 2, "--device", device.type)["passed"]
    written = load_file(tmp_path / "out")
    out = torch.cat([written["out"], written["text_out"]], 1)
    check(out, *joined(video, text), allowed=with_text(expand(keep, 64, 300), 10), valid=valid)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in", "out"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_a_windows_file_gives_each_head_its_window(tmp_path, encoding):
    heads = 11
    windows = [[1 + head % 2, 1, 1 + 2 * (head % 3 == 1)] for head in range(heads)]
    table = {f"{step}_4_{head}": [2, 2, 3] for step in (0, 1) for head in range(heads)}
    table |= {f"1_4_{head}": window for head, window in enumerate(windows)}
    text = json.dumps(table, indent=2).replace("\n", "\r\n")
    (tmp_path / "windows").write_text(text, encoding=encoding)
    tensors = qkv(192, heads)
    save_file(dict(zip("qkv", tensors, strict=True)), tmp_path / "in")
    files = ["--input", tmp_path / "in", "--output", tmp_path / "out"]
    report(
        *files,
        "--grid",
        "2,8,12",
        "--tile",
        "1,4,4",
        "--windows",
        tmp_path / "windows",
        "--step",
        1,
    )
    allowed = tile_windows((2, 8, 12), (1, 4, 4), windows)
    check(load_file(tmp_path / "out")["out"], *tensors, allowed=allowed)


@pytest.mark.parametrize("key_offset", [0, 10])
def test_the_8_bit_wire_is_held_to_the_error_of_its_format(device, tmp_path, key_offset):
    """With 64 tokens a rank, a centre is the mean of all that rank's rows."""
    q, k, v = qkv(192, 3, 128, dtype=torch.float16)
    k += key_offset * torch.randn(1, 3, 3, 128).repeat_interleave(64, 1)
    save_file({"q": q, "k": k, "v": v}, tmp_path / "in")
    flags = ["--input", tmp_path / "in", "--ranks", 3, "--strategy", "ring", "--check-rows", 576]
    flags += ["--device", device.type]
    lossless, coded = report(*flags), report(*flags, "--wire", "fp8")
    assert (lossless["wire"], coded["wire"]) == ("lossless", "fp8")
    assert coded["bytes_moved"] < 0.55 * lossless["bytes_moved"]

    def rounded(tensor):
        shards = tensor.float().unflatten(1, (3, 64))
        centres = shards.mean(2, keepdim=True)
        scales = (shards - centres).abs().amax(4, keepdim=True) / 448
        codes = ((shards - centres) / scales).to(torch.float8_e4m3fn).float()
        return (centres + scales * codes).flatten(1, 2).to(tensor.dtype)

    exact = plain_attention(q, k, v, None, None, None, torch.float64)[0]
    plain = plain_attention(*map(rounded, (q, k, v)), None, None, None, torch.float64)[0]
    assert coded["tolerance"] == pytest.approx(2 * (plain - exact).abs().max().item(), rel=0.05)
    assert lossless["error"] < coded["error"] <= coded["tolerance"]


def test_an_answer_that_is_not_finite_fails_the_check(tmp_path):
    q, k, v = qkv(64)
    v[0, 5, 1, 7] = torch.nan
    save_file({"q": q, "k": k, "v": v}, tmp_path / "in")
    finished = run("--input", tmp_path / "in")
    assert finished.returncode == 1
    assert "FAILED" in finished.stdout


def assert_refused(finished, message):
    assert (finished.returncode, finished.stdout) == (2, "")
    assert message in finished.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--model", "sora"], "sora not in"),
        (["--strategy", "fast"], "strategy is 'fast'"),
        (["--wire", "int4"], "int4 not in {fp8}"),
        (["--input", "absent"], "--input 'absent' cannot be read: No such file"),
        (["--input", "."], "--input '.' cannot be read"),
        (["--input", "absent", "--heads", 2], "excludes"),
        ([*TINY, "--head-dim", 20], "head_dim 20"),
        ([*TINY, "--mask", "dense"], "--tile has no meaning with --mask dense"),
        ([*TINY, "--window", "1,1,2"], "windows[0] is (1, 1, 2)"),
        ([*TINY, "--output", "absent/out"], "--output 'absent/out' cannot be written"),
        ([*TINY, "--device", "cpu", "--transport", "staged"], "transport is 'staged'"),
        (["--model", "ltx-2", "--mask", "sliding-tile"], "expected --window or --windows"),
        (["--model", "ltx-2", "--grid", "0,1,1"], "--grid is 0,1,1"),
        (["--model", "ltx-2", "--grid", "400,400,400", "--heads", 9999], "this machine has"),
    ],
)
def test_bad_flags(tmp_path, arguments, message):
    assert_refused(run(*arguments, cwd=tmp_path), message)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"0_0_0": [1, 1, 1], "0_0_1": [1, 1', "is not valid UTF-8 JSON"),
        ("[]", "expected an object"),
        ("{}", "is empty"),
        ('{"0_0": [1, 1, 1]}', 'has the key "0_0"'),
        ('{"0_0_0": [1, 1.5, 1]}', '"0_0_0": [1,1.5,1]; expected three'),
        ('{"0_0_0": [1, 1, 1], "0_0_0": [1, 1, 3]}', 'has the key "0_0_0" twice'),
        ('{"0_0_0": [1, 1, 1], "0_0_2": [1, 1, 1]}', "expected heads 0 to 1"),
        ('{"0_0_0": [1, 1, 1], "3_0_0": [1, 1, 1]}', "has steps 0 to 3; expected --step"),
        ("[" * 1000, "nested more than"),
    ],
    ids=range(9),
)
def test_bad_windows_files(tmp_path, text, message):
    (tmp_path / "windows").write_text(text)
    assert_refused(run(*TINY, "--windows", tmp_path / "windows"), message)


DAMAGE = {
    "is truncated": lambda data: data[:-1],
    "expected a whole safetensors file": lambda data: data[:5],
    "has no tensor v": lambda data: data.replace(b'"v"', b'"w"', 1),
    'the dtype "BF17"': lambda data: data.replace(b"BF16", b"BF17", 1),
    "expected 4 dimensions": lambda data: data.replace(b"[1,8,4,64]", b"[8,4,64]  ", 1),
    "bytes for its shape": lambda data: data.replace(b"[1,8,4,64]", b"[1,9,4,64]", 1),
    "gives k batch 1 and 4 tokens": lambda data: data.replace(b"[1,8,4,64]", b"[1,4,8,64]", 1),
}


@pytest.mark.parametrize("message", DAMAGE)
def test_bad_tensor_files_leave_the_output_alone(tmp_path, message):
    save_file(dict(zip("qkv", qkv(8), strict=True)), tmp_path / "in")
    (tmp_path / "in").write_bytes(DAMAGE[message]((tmp_path / "in").read_bytes()))
    (tmp_path / "out").write_text("earlier")
    assert_refused(run("--input", tmp_path / "in", "--output", tmp_path / "out"), message)
    assert (tmp_path / "out").read_text() == "earlier"
