import torch

import seqweave

torch.distributed.init_process_group("gloo")
gpus = torch.cuda.device_count()
device = f"cuda:{torch.distributed.get_rank() % gpus}" if gpus else "cpu"
mask = seqweave.masks.sliding_tile(grid=(12, 24, 32), tile=(6, 8, 8), windows=[(1, 3, 3)])
with seqweave.Group(device=device) as group:
    tokens = len(range(group.rank, 12 * 24 * 32, group.size))  # any share will do
    q, k, v = torch.randn(3, 1, tokens, 12, 128, dtype=torch.bfloat16, device=device)
    print(group.attention(q, k, v, mask=mask).shape, group.stats())
