"""`seqweave.plan` and `auto`."""

import collections
import itertools
import json
import re
import warnings
from xml.etree import ElementTree

import pytest
import torch

import seqweave
from conftest import needs_gpu
from seqweave import BlockMask, Placement, Topology, masks
from support import check, cuts, even_sizes, local_groups, on_ranks, qkv, sharded, tile_windows

WAN = {"tokens": 32768, "heads": 16, "head_dim": 128}
TENSOR_BYTES = 32768 * 16 * 128 * 2


def edited(topology, **rates):
    fields = json.loads(topology.to_json())
    fields["rates"].update(rates)
    return Topology.from_json(json.dumps(fields))


@pytest.mark.parametrize(
    ("strategy", "tensors"), [("usp", 2 * 3), ("topology", 4 * 3 / 4), ("torus", 4 * 3 / 4)]
)
def test_bytes_between_nodes(strategy, tensors):
    topology = Topology.preset("p4de", gpus=4, nodes=4)
    plan = seqweave.plan(**WAN, topology=topology, strategy=strategy)
    assert (plan.strategy, plan.inter_node_bytes) == (strategy, tensors * TENSOR_BYTES)
    assert plan.predicted_seconds > plan.inter_node_bytes / (8 * 10.5e9)


def test_time_follows_whichever_resource_is_scarce():
    machine = Topology.preset("pcie4", gpus=4)
    slow_links = edited(machine, up_gb_per_s=0.1, down_gb_per_s=0.1)
    plan = seqweave.plan(**WAN, topology=slow_links, strategy="ring")
    assert plan.bytes_moved == 2 * 3 * TENSOR_BYTES
    assert plan.predicted_seconds == pytest.approx(plan.bytes_moved / 4 / 0.1e9, rel=0.02)
    plan = seqweave.plan(**WAN, topology=edited(machine, attention_tflops=1), strategy="ring")
    assert plan.predicted_seconds == pytest.approx(4 * 32768**2 * 16 * 128 / 4e12, rel=0.05)


def test_overlap_and_peer_access_save_time():
    # An A100's kernels are slow enough to hide either transport whole.
    topology = Topology.preset("pcie4", gpus=4, card="h100")
    settings = {**WAN, "topology": topology, "strategy": "ulysses"}
    plan = seqweave.plan(**settings)
    staged = seqweave.plan(**settings, transport="staged")
    assert plan.staging_bytes == 0 < staged.staging_bytes
    assert plan.predicted_seconds < staged.predicted_seconds
    apart = seqweave.plan(**settings, overlap=False)
    assert plan.predicted_seconds < apart.predicted_seconds
    assert apart.predicted_seconds >= apart.kernel_seconds + 0.99 * apart.link_seconds


def test_auto_follows_the_mask_and_the_machine():
    def choice(topology, **options):
        plan = seqweave.plan(**WAN, topology=topology, **options)
        assert plan.predicted_seconds * 0.98 <= plan.candidates[0].predicted_seconds
        assert plan.strategy in plan.reason
        return plan

    server = Topology.preset("pcie4", gpus=4, card="h100")
    assert choice(server).bytes_moved == 4 * 3 / 4 * TENSOR_BYTES
    diagonal = BlockMask.from_dense(torch.eye(8, dtype=torch.bool)[None, None], 4096)
    assert choice(server, mask=diagonal).bytes_moved == 0
    cluster = edited(Topology.preset("p4de", gpus=2, nodes=4), nic_gb_per_s=2)
    assert choice(cluster).inter_node_bytes == 3 * TENSOR_BYTES


def test_a_group_does_what_the_plan_says(device):
    mask = masks.sliding_tile((6, 8, 8), (1, 4, 4), [(1, 2, 2), (6, 1, 1), (3, 1, 2)])
    tensors = qkv(384, 3, device=device)
    transport = "auto" if device.type == "cpu" else "staged"
    with local_groups(device, 3) as groups, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        sharded(groups, *tensors, mask=mask)
        stats = [group.stats() for group in groups]
        options = {"topology": groups[0].topology, "mask": mask, "transport": transport}
    plan = seqweave.plan(tokens=384, heads=3, head_dim=64, **options)
    assert {one.strategy for one in stats} == {plan.strategy}
    # The group also returned log-sum-exps: 4 bytes with each output row of 128.
    assert 0 <= sum(one.bytes_received for one in stats) - plan.bytes_moved <= 4 * 384 * 3


def test_a_group_knows_its_sockets_and_cuts_heads_into_frames(device):
    layout = ((5, 6, 10), (1, 1, 2), [(1, 6, 5), (5, 1, 5), (3, 3, 3)] * 4)
    tensors = qkv(300, 12, device=device)
    options = {"mask": masks.sliding_tile(*layout), "strategy": "hybrid"}
    two_sockets = Topology.preset("pcie5")
    fields = json.loads(two_sockets.to_json())
    for rank in fields["ranks"]:
        rank["socket"] = 0
    transport = "auto" if device.type == "cpu" else "staged"
    parts = cuts(even_sizes(300, 8))

    def bytes_received(group):
        # Without log-sum-exps, as in a plan: their transfers can tip the choice of islands.
        group.attention(*(x[:, parts[group.rank]] for x in tensors), **options)
        return group.stats().bytes_received

    moved = []
    for topology in (two_sockets, Topology.from_json(json.dumps(fields))):
        with local_groups(device, 8, topology=topology) as groups:
            out, lse = sharded(groups, *tensors, **options)
            moved.append(sum(on_ranks(groups, bytes_received)))
        check(out, *tensors, allowed=tile_windows(*layout), lse=lse)
        plan = seqweave.plan(
            tokens=300, heads=12, head_dim=64, topology=topology, transport=transport, **options
        )
        assert moved[-1] == plan.bytes_moved
    assert abs(moved[0] - moved[1]) > 4 * 300 * 12


def test_a_finer_plan_of_another_strategy_must_pay_for_its_memory_and_host_time():
    layer = {"tokens": 32760, "head_dim": 128, "topology": Topology.preset("nvswitch")}
    plan = seqweave.plan(**layer, heads=40)
    shard_bytes = 32760 * 40 * 128 * 2 / 8
    assert plan.workspace_bytes < 4 * shard_bytes < plan.candidates[0].workspace_bytes
    plan = seqweave.plan(**layer, heads=12)
    fastest = plan.candidates[0]
    assert fastest.predicted_seconds < 0.98 * plan.predicted_seconds
    assert re.match(f"{fastest.strategy} takes 0.9. times as long as {plan.strategy}", plan.reason)


@needs_gpu
def test_a_group_cuts_a_layer_more_finely_where_that_pays():
    tensors = qkv(4096, 12, 128, device="cuda")
    workspaces = []
    for strategy, call_us in (("ulysses", 1000), ("ulysses", 1), ("auto", 1)):
        topology = edited(Topology.preset("pcie4", gpus=2, card="rtx4090"), call_us=call_us)
        with local_groups("cuda:0", 2, topology=topology) as groups, warnings.catch_warnings():
            warnings.simplefilter("ignore")
            out, lse = sharded(groups, *tensors, strategy=strategy)
            workspaces.append(groups[0].stats().workspace_bytes)
        check(out, *tensors, lse=lse)
    coarse, finer, automatic = workspaces
    assert automatic == finer < coarse


@pytest.mark.parametrize("ranks", [2, 4, 8])
def test_plans_for_routers_have_room_for_packed_rows(ranks, monkeypatch):
    topology = Topology.preset("pcie5", gpus=ranks)
    options = {**WAN, "topology": topology, "strategy": "ulysses", "overlap": False}
    plans = []
    for setting in ("1", "always"):
        monkeypatch.setenv("SEQWEAVE_ROUTER", setting)
        plans.append(seqweave.plan(**options, transport="staged"))
    unrouted, routed = plans
    assert routed.bytes_moved == unrouted.bytes_moved
    # Beside the Q, K and V that arrive lie the outputs, or before those the Q, K and V that leave.
    travelling_bytes = TENSOR_BYTES // ranks * (ranks - 1) // ranks
    assert unrouted.workspace_bytes == (3 + 1) * travelling_bytes
    assert routed.workspace_bytes == (3 + 3) * travelling_bytes
    with pytest.raises(seqweave.ArgumentError, match="no router can open"):
        seqweave.plan(**options, transport="staged+nvshmem")


def test_fewer_ranks_is_one_warning_for_each_size():
    slow = edited(Topology.preset("pcie4", gpus=2), up_gb_per_s=0.01, down_gb_per_s=0.01)
    assert (
        "on the first 1" in seqweave.plan(tokens=128, heads=4, head_dim=64, topology=slow).warning
    )
    assert seqweave.plan(**WAN, topology=Topology.preset("nvswitch")).warning is None
    with local_groups("cpu", 2, topology=slow) as groups:
        with pytest.warns(RuntimeWarning, match="fewer ranks would be faster") as caught:
            [sharded(groups, *qkv(tokens)) for tokens in (128, 128, 256, 128)]
        assert [warning.filename.endswith("support.py") for warning in caught] == [True, True]

        masks = [seqweave.masks.sliding_tile((6, 8, 8), (2, 4, 4), [(n, 2, 2)]) for n in (1, 3)]
        with pytest.warns(RuntimeWarning, match="fewer ranks would be faster") as caught:
            [sharded(groups, *qkv(384), mask=mask) for mask in masks]
        assert len(caught) == 1

        tensors = qkv(64)
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            sharded(groups, *tensors, strategy="ring")
            with pytest.raises(RuntimeWarning):
                sharded(groups, *tensors)
            check(sharded(groups, *tensors)[0], *tensors)


def test_the_trace_is_the_timeline(tmp_path):
    topology = Topology.preset("p4de", gpus=2, nodes=2)
    plan = seqweave.plan(**WAN, topology=topology, strategy="torus", transport="nvshmem")
    plan.save_trace(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    lanes = collections.defaultdict(list)
    for event in events:
        if event["ph"] == "X":
            lanes[event["pid"], event["tid"]].append(event)
    assert {pid for pid, _ in lanes} == {1, 2, 3, 4}
    for lane in lanes.values():
        assert all(a["ts"] + a["dur"] <= b["ts"] + 1e-6 for a, b in itertools.pairwise(lane))
    spans = [event for lane in lanes.values() for event in lane]
    assert max(e["ts"] + e["dur"] for e in spans) == pytest.approx(1e6 * plan.predicted_seconds)
    assert sum(e["args"]["bytes"] for e in spans if "write" in e["name"]) == plan.bytes_moved


def test_names_in_the_picture_stay_text(tmp_path):
    fields = json.loads(Topology.preset("pcie4", gpus=3).to_json())
    fields["device"] = '<b class="x">A&B</b>\x07'
    mask = masks.sliding_tile((2, 5, 7), (1, 2, 2), [(1, 3, 3), (2, 1, 1)])
    topology = Topology.from_json(json.dumps(fields))
    plan = seqweave.plan(tokens=70, heads=2, head_dim=64, topology=topology, mask=mask)
    plan.save_svg(tmp_path / "plan.svg")
    root = ElementTree.parse(tmp_path / "plan.svg").getroot()
    assert {element.tag.split("}")[1] for element in root} == {"rect", "text", "path"}
    assert '<b class="x">A&B</b>' in "".join(root.itertext())
    # With so few tokens a cell is a token, and the strokes are the pairs that the two heads keep.
    strokes = (path.get("d") for path in root if path.get("transform"))
    cells = sum(int(length) for data in strokes for length in re.findall(r"h(\d+)", data))
    assert cells == round(mask.density * 2 * 70**2)


BAD_CALLS = {
    "tokens is 0": {"tokens": 0},
    "heads is 0": {"heads": 0},
    "head_dim is 100": {"head_dim": 100},
    "type is float32": {"dtype": torch.float32},
    "dtype is torch.int8": {"dtype": torch.int8},
    "topology is 'pcie4' (str)": {"topology": "pcie4"},
    "strategy is 'best'": {"strategy": "best"},
    "transport is 'shm'": {"transport": "shm"},
    "rank 0 has no peer access": {"transport": "ipc"},
    "ring_degree is 2 with strategy 'auto'": {"ring_degree": 2},
    "placement has 8 tokens on 2 ranks": {"placement": Placement.contiguous(8, 2)},
    "expected a BlockMask, masks.TopK or": {"mask": masks.Rows(torch.ones(1, 1, 1, 1) > 0)},
}


@pytest.mark.parametrize("message", BAD_CALLS)
def test_bad_calls(message):
    good = {**WAN, "topology": Topology.preset("pcie5", card="rtx5090")}
    with pytest.raises(seqweave.ArgumentError, match=re.escape(message)):
        seqweave.plan(**good | BAD_CALLS[message])
