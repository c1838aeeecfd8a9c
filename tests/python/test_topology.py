"""Topologies from presets, files, nvidia-smi's text and this machine."""

import json
import os
import pickle
import re
from pathlib import Path

import pytest

import seqweave
from seqweave import Topology
from support import local_groups

PATHS = """\
\t\x1b[4mGPU0\tGPU1\tGPU2\tGPU3\tNIC0\tCPU Affinity\tNUMA Affinity\tGPU NUMA ID\x1b[0m
GPU0\t X \tPIX\tSYS\tSYS\tPXB\t0-7,16-23\t0\t\tN/A
GPU1\tPIX\t X \tSYS\tSYS\tPXB\t0-7,16-23\t0\t\tN/A
GPU2\tSYS\tSYS\t X \tNV4\tSYS\t8-15,24-31\t1\t\tN/A
GPU3\tSYS\tSYS\tNV4\t X \tSYS\t8-15,24-31\t1\t\tN/A
NIC0\tPXB\tPXB\tSYS\tSYS\t X \t\t\t

Legend:

  X    = Self
  NV#  = some NVLinks

NIC Legend:

  NIC0: mlx5_0
"""
PEERS = """\
 \tGPU0\tGPU1\tGPU2\tGPU3\t
 GPU0\tX\tOK\tCNS\tCNS\t
 GPU1\tOK\tX\tCNS\tCNS\t
 GPU2\tTNS\tTNS\tX\tOK\t
 GPU3\tTNS\tTNS\tOK\tX\t
"""


def column(topology, key):
    return [rank[key] for rank in json.loads(topology.to_json())["ranks"]]


def shared(topology, key):
    """For each rank, the first with the same value."""
    values = column(topology, key)
    return [values.index(value) for value in values]


PASTES = {
    "as printed": lambda text: text,
    "spaces": lambda text: text.expandtabs(8),
    "reflowed": lambda text: re.sub(r"(?m)^ ", "", re.sub(r"[ \t]+", " ", text)),
    "bare codes": lambda text: text.replace("\x1b", ""),
    "codes as cat -v shows them": lambda text: text.replace("\x1b", "^["),
    "coloured": lambda text: re.sub(r"(?m)^.+$", "\x1b[1;32m\\g<0>\x1b[m", text),
    "windows": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "prompts": lambda text: f"(base) me@GPU0:~$ nvidia-smi topo -m\n{text}me@box:~$ ",
    "no legend": lambda text: re.sub(r"(?s)\nLegend.*mlx5_0\n", "", text),
    "old driver": lambda text: text.replace("NIC0", "mlx5_0").replace("\t\tN/A", ""),
    "markdown": lambda text: "> ```\n> " + text.replace("\n", "\n> ") + "```",
    "web page": lambda text: text.replace("\t", "\xa0 ").replace("\n", "\n\n"),
    "no affinities": lambda text: re.sub(r"\t\d+-[\d,-]+\t\d\t", "\tN/A\tN/A\t", text),
}


@pytest.mark.parametrize("paste", PASTES)
def test_pasted_text(paste):
    topology = Topology.from_nvidia_smi(PASTES[paste](PATHS + PEERS))
    # NVLink hides the PCIe path, so only the affinities put the last two on one socket.
    assert shared(topology, "socket") == [0, 0, 2, 3 if paste == "no affinities" else 2]
    assert shared(topology, "uplink") == [0, 0, 2, 3]
    assert column(topology, "nvlinks") == [[], [], [[3, 4]], [[2, 4]]]
    assert column(topology, "peers") == [[1], [0], [3], [2]]


def test_what_the_text_leaves_open_is_noted():
    alone = Topology.from_nvidia_smi(PATHS, card="rtx4090", nodes=2)
    assert (alone.ranks, alone.nodes) == (8, 2)
    assert column(alone, "peers") == [[], [], [3], [2], [], [], [7], [6]]
    assert [("topo -p2p" in note, "NIC" in note) for note in alone.notes] == [(1, 0), (0, 1)]
    assert "topo -m" in Topology.from_nvidia_smi(PEERS).notes[0]
    assert Topology.from_nvidia_smi(PEERS + PATHS + PATHS, card="l40s").notes == []


def test_the_numa_column_outranks_sys():
    text = PATHS.replace("PIX", "SYS")
    assert shared(Topology.from_nvidia_smi(text), "socket") == [0, 0, 2, 2]


BAD_PASTES = {
    "no line that begins with the column GPU0": "bash: nvidia-smi: command not found",
    "zero bytes": PATHS.encode("utf-16-le").decode(),
    "line 1 .* column 'GPU3NIC0'": PATHS.replace("GPU3\tNIC0", "GPU3NIC0"),
    "line 1 .* is a row for GPU0": PATHS.split("\n", 1)[1],
    "line 2 .* 'SYSSYS' under GPU2": PATHS.replace("SYS\tSYS", "SYSSYS", 1),
    "line 2 .* has 3 cells; expected 5": PATHS.replace("SYS\tSYS", "SYS\nSYS", 1),
    "line 2 .* has PIX under GPU0; expected X": PATHS.replace(" X ", "PIX", 1),
    "line 3 .* expected PHB, as line 2": PATHS.replace("PIX", "PHB", 1),
    "line 3 .* is the last; expected a row for GPU2": PATHS[: PATHS.index("GPU2\tSYS")],
    "line 3 .* begins with 'GPU2'; expected the row of GPU1": re.sub("GPU1\tPIX.*\n", "", PATHS),
    "line 4 .* 'NV999' under GPU3": PATHS.replace("NV4", "NV999"),
    "line 16 .* differs from that of line 1": PATHS + PATHS.replace("PIX", "PHB"),
    "line 16 .* has 1 GPUs; expected the 4": PATHS + "GPU0\nGPU0 X\n",
}


@pytest.mark.parametrize("message", BAD_PASTES)
def test_ambiguous_text_is_refused(message):
    with pytest.raises(seqweave.ArgumentError, match=message):
        Topology.from_nvidia_smi(BAD_PASTES[message])


POSTED = {
    "m_a100x8_nvswitch_reflowed": ([0] * 4 + [4] * 4, [*range(8)]),
    "m_l40sx1_raw_ansi": ([0], [0]),
    "m_l40sx4_nic_spaces": ([0, 0, 2, 2], [0, 1, 2, 3]),
    "m_rtx4090x8_switch_nic_tabs": ([0] * 4 + [4] * 4, [0] * 4 + [4] * 4),
    "p2p_rtx5090x2_gns_tabs": ([0, 0], [0, 1]),
    "p2p_x8_all_ok_spaces": ([0] * 8, [*range(8)]),
}


@pytest.mark.parametrize("name", POSTED)
def test_text_that_people_posted(name):
    if "SEQWEAVE_TOPOLOGIES" not in os.environ:
        pytest.skip("SEQWEAVE_TOPOLOGIES does not name a folder of nvidia-smi outputs")
    text = Path(os.environ["SEQWEAVE_TOPOLOGIES"], f"{name}.txt").read_text()
    topology = Topology.from_nvidia_smi(text)
    assert (shared(topology, "socket"), shared(topology, "uplink")) == POSTED[name]
    assert len(column(topology, "peers")[0]) == (0 if "gns" in name else topology.ranks - 1)
    assert column(topology, "nvlinks")[0] == [[peer, 12] for peer in range(1, 8) if "nvs" in name]


def test_files_keep_everything(tmp_path):
    topology = Topology.from_nvidia_smi(PATHS + PEERS, nodes=2)
    path = tmp_path / "machine.json"
    topology.save(path)
    assert os.listdir(tmp_path) == ["machine.json"]
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    for copy in (Topology.load(path), pickle.loads(pickle.dumps(topology))):
        assert copy.to_json() == topology.to_json()
        assert (copy.ranks, copy.nodes, copy.notes) == (8, 2, topology.notes)


FILE = Topology.preset("p4de", gpus=2, nodes=2).to_json()
BAD_FILES = {
    "not valid UTF-8 JSON": FILE[:-20],
    "nested more than": '{"format": ' + "[" * 100_000,
    "expected at most": " " * (33 << 20),
    "needs a newer seqweave": FILE.replace('"version": 1', '"version": 2'),
    'format "seqweave-placement"': FILE.replace("-topology", "-placement"),
    'the key "nic_gbps" in rates': FILE.replace("nic_gb_per_s", "nic_gbps"),
    "rates.up_gb_per_s 0; expected a number": FILE.replace('"up_gb_per_s": 24', '"up_gb_per_s": 0'),
    "ranks[0].socket null": FILE.replace('"socket": 0, ', "", 1),
    "ranks[0].peers[0] 2; expected another rank of the same node": FILE.replace("[1]", "[2]", 1),
    "ranks[0].nvlinks[0][0] 9": FILE.replace("[[1,12]]", "[[9,12]]"),
    "ranks []": FILE[: FILE.index('"ranks"')] + '"ranks": []}',
}


@pytest.mark.parametrize("message", BAD_FILES)
def test_bad_files(message, tmp_path):
    (tmp_path / "bad.json").write_text(BAD_FILES[message])
    with pytest.raises(seqweave.ArgumentError, match=r"bad\.json.*" + re.escape(message)):
        Topology.load(tmp_path / "bad.json")


def test_all_ranks_detect_the_same(device):
    with local_groups(device, 3) as groups:
        assert len({group.topology.to_json() for group in groups}) == 1
        assert shared(groups[0].topology, "device") == [
            0,
            *([1, 2] if device.type == "cpu" else [0, 0]),
        ]
    with local_groups(device, 1) as (alone,):
        assert alone.topology.ranks == 1
    assert Topology.detect().nodes == 1


def test_a_group_refuses_a_topology_of_another_size():
    with pytest.raises(
        seqweave.ArgumentError, match="topology has 8 ranks; expected the group's 2"
    ):
        seqweave.Group.local(["cpu"] * 2, topology=Topology.preset("pcie4"))


def test_groups_use_the_saved_calibration(device, tmp_path, monkeypatch):
    path = tmp_path / "new" / "calibration.json"
    monkeypatch.setenv("SEQWEAVE_CALIBRATION", str(path))
    assert seqweave.calibrate(device) == path
    (rates,) = json.loads(path.read_text())["devices"].values()
    with local_groups(device, 2) as groups:
        used = json.loads(groups[1].topology.to_json())
    assert used["calibrated"]
    assert rates["attention_tflops"] > 0
    assert {name: used["rates"][name] for name in rates} == rates

    path.write_text(path.read_text()[:50])
    with pytest.raises(seqweave.ArgumentError, match=r"calibration\.json.*seqweave doctor"):
        seqweave.Group.local([device] * 2)
