"""The flagship layer, without its text, on one rank for each process, against peers over NCCL."""

import os
from collections.abc import Callable
from pathlib import Path

import common
import layers
import torch
import torch.distributed as dist
from scale_model import compiled_flex, peer_kernel

import seqweave


def all_to_all(parts: torch.Tensor) -> torch.Tensor:
    parts = parts.contiguous()
    received = torch.empty_like(parts)
    dist.all_to_all_single(received, parts)
    return received


class Peers:
    """Both hold equal consecutive shards, and attend with FlexAttention on the same mask."""

    def __init__(self, layer: layers.Layer) -> None:
        self.rank, self.size = dist.get_rank(), dist.get_world_size()
        self.shard = [x.chunk(self.size, 1)[self.rank].contiguous() for x in layer.tensors]
        self.attend_heads = peer_kernel(layer.keep.chunk(self.size, 1)[self.rank], layer.tokens)
        # At 8 ranks a shard ends inside a block, so the ring's mask has blocks of half the size.
        halves = layer.keep.repeat_interleave(2, 2).repeat_interleave(2, 3)
        whole = layer.tokens // self.size % common.BLOCK == 0
        keep, block = (layer.keep, common.BLOCK) if whole else (halves, common.BLOCK // 2)
        rows = keep.chunk(self.size, 2)[self.rank]
        self.ring_masks = [common.flex_mask(part, block) for part in rows.chunk(self.size, 3)]
        self.tiles = None if whole else {"BLOCK_M": block, "BLOCK_N": block}

    def ulysses(self) -> torch.Tensor:
        by_heads = (
            all_to_all(x[0].unflatten(1, (self.size, -1)).transpose(0, 1)) for x in self.shard
        )
        out = self.attend_heads(*(x.flatten(0, 1).transpose(0, 1)[None] for x in by_heads))
        by_tokens = all_to_all(out[0].transpose(0, 1).unflatten(0, (self.size, -1)))
        return by_tokens.transpose(0, 1).flatten(1, 2)[None]

    def ring(self) -> torch.Tensor:
        q = self.shard[0].transpose(1, 2)
        held = torch.stack(self.shard[1:])
        out = torch.zeros_like(q, dtype=torch.float32)
        lse = torch.full_like(out[..., 0], -torch.inf)
        for step in range(self.size):
            coming = torch.empty_like(held)
            hop = [
                dist.P2POp(dist.isend, held, (self.rank + 1) % self.size),
                dist.P2POp(dist.irecv, coming, (self.rank - 1) % self.size),
            ]
            requests = dist.batch_isend_irecv(hop) if step + 1 < self.size else []
            mask = self.ring_masks[(self.rank - step) % self.size]
            part, part_lse = compiled_flex(
                q,
                *held.transpose(2, 3),
                block_mask=mask,
                return_lse=True,
                kernel_options=self.tiles,
            )
            weight = torch.sigmoid(part_lse - lse).nan_to_num(0)
            out, lse = out.lerp(part.float(), weight[..., None]), lse.logaddexp(part_lse)
            for request in requests:
                request.wait()
            held = coming
        return out.transpose(1, 2).to(q.dtype)


def assemble(layer: layers.Layer, own: torch.Tensor, positions: torch.Tensor) -> torch.Tensor:
    """The rows that the layer checks, from all ranks, in a tensor that is 0 elsewhere."""
    whole = torch.zeros_like(layer.tensors[0])
    whole[:, positions] = own
    rows = whole[:, layer.rows]
    dist.all_reduce(rows)
    whole[:, layer.rows] = rows
    return whole


def compare(windows: Path | None, repeats: int) -> None:
    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
    if int(os.environ["LOCAL_WORLD_SIZE"]) > torch.cuda.device_count():
        # NCCL lets ranks share a GPU only if they pose as different machines.
        os.environ.setdefault("NCCL_HOSTID", f"host{os.environ['RANK']}")
        os.environ.setdefault("NCCL_SOCKET_IFNAME", "lo")
        os.environ.setdefault("NCCL_IB_DISABLE", "1")
    dist.init_process_group("nccl")
    rank, size = dist.get_rank(), dist.get_world_size()
    if size not in (2, 3, 4, 6, 8, 12):
        raise SystemExit(f"there are {size} ranks; the peers need 2, 3, 4, 6, 8 or 12")
    layer = layers.hunyuan(windows, text=False)
    placement = layers.hunyuan_placement(windows, size)
    placed = layer.positions(placement, rank)
    consecutive = torch.arange(layer.tokens, device="cuda").chunk(size)[rank]
    shard = [x[:, placed] for x in layer.tensors]
    peers = Peers(layer)

    def timed(job: Callable[[], object]) -> common.Timing:
        dist.barrier()
        return common.Timing.of(common.in_a_row(job), repeats, settling_calls=min(repeats, 5) - 1)

    with seqweave.Group() as group:
        jobs = {
            "Ulysses over NCCL": (peers.ulysses, consecutive),
            "Ring over NCCL": (peers.ring, consecutive),
            "seqweave": (
                lambda: group.attention(*shard, mask=layer.mask, placement=placement),
                placed,
            ),
        }
        times = {}
        for name, (job, positions) in jobs.items():
            layer.check(name, assemble(layer, job(), positions))
            times[name] = timed(job)
        stats = group.stats()

        # With one block a row to attend, a call is all transfers, and their packing.
        diagonal = seqweave.BlockMask.from_dense(torch.eye(layer.keep.shape[2]).bool()[None, None])
        ours = timed(lambda: group.attention(*peers.shard, mask=diagonal, strategy="ulysses"))
        moved = group.stats().bytes_received
    parts = torch.empty(size, moved // (size - 1), dtype=torch.uint8, device="cuda")
    theirs = timed(lambda: all_to_all(parts))

    if rank == 0:
        gpus = min(size, torch.cuda.device_count())
        print(f"{size} processes, {gpus} GPU(s) on this host: {common.describe_machine()}")
        print(f"{layer.name}, no text; seqweave chose {stats.strategy} over {stats.transport}")
        common.print_head("Engine", "ms", "Over Ulysses")
        for name, timing in times.items():
            common.print_row(
                name, timing, f"{times['Ulysses over NCCL'].median / timing.median:.2f}x"
            )
        common.print_head("All-to-all", "GB/s received by a rank")
        common.print_row("NCCL", f"{moved / theirs.median / 1e6:.1f}")
        common.print_row("seqweave, packing included", f"{moved / ours.median / 1e6:.1f}")
    dist.destroy_process_group()
