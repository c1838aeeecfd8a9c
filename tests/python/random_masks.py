"""Random calls whose masks do not consist of whole, equal blocks."""

import math

import torch

import seqweave
from random_calls import Call
from support import as_lists, expand, tile_windows


class RaggedCall(Call):
    """Its `keep` is by token."""

    def draw_tensors(self, draw):
        most = 4000 if self.device.type == "cuda" else 300
        frames, height = draw.randint(1, 7), draw.randint(1, 12)
        self.grid = (frames, height, max(1, min(self.tokens, most) // (frames * height)))
        self.tokens = math.prod(self.grid)
        super().draw_tensors(draw)

    def draw_mask(self, draw):
        self.kind, self.order, self.block = "static", None, (1, 1)
        kinds = [self.draw_tiles, self.draw_short_blocks]
        if torch.__version__ >= "2.6":
            kinds.append(self.draw_documents)
        self.mask, self.keep = draw.choice(kinds)(draw, *self.qkv[0].shape[::2])

    def draw_tiles(self, draw, _batch, heads):
        tile = [draw.randint(-(-side // 5), side + 1) for side in self.grid]
        windows = [[draw.choice([1, 1, 3, 5]) for _ in tile] for _ in range(heads)]
        mask = seqweave.masks.sliding_tile(self.grid, tile, windows)
        return mask, tile_windows(self.grid, tile, windows)

    def draw_short_blocks(self, draw, batch, heads):
        side = draw.choice([24, 64, 128])
        blocks = -(-self.tokens // side)
        keep = torch.rand(batch, heads, blocks, blocks) < torch.rand(heads, 1, 1)
        room = (self.tokens - side * torch.arange(blocks)).clamp(max=side)
        lengths = torch.randint(2 * side, (blocks,)).minimum(room)
        self.order = torch.randperm(self.tokens) if draw.random() < 0.2 else None
        mask = seqweave.BlockMask.from_indices(
            *as_lists(keep), side, key_lengths=lengths, token_order=self.order
        )
        keys = torch.arange(self.tokens)
        return mask, expand(keep, side, self.tokens) & (keys % side < lengths[keys // side])

    def draw_documents(self, draw, batch, heads):
        from torch.nn.attention import flex_attention as flex

        # At most five borders in all, so that no block is cut into too many rectangles.
        borders = torch.randint(self.tokens, (batch, heads, 1, 4))
        document = (torch.arange(self.tokens)[:, None] > borders).sum(-1)
        reach = torch.randint(2, (heads,))
        ends = torch.randint(self.tokens // 2, self.tokens + 1, (batch,))

        def mask_mod(b, h, q, k):
            return ((document[b, h, q] - document[b, h, k]).abs() <= reach[h]) & (k < ends[b])

        extents = (batch, heads, self.tokens, self.tokens, "cpu")
        size = draw.choice([64, 128, (128, 64)])
        block_mask = flex.create_block_mask(mask_mod, *extents, BLOCK_SIZE=size)
        return seqweave.BlockMask.from_flex(block_mask), flex.create_mask(mask_mod, *extents)
