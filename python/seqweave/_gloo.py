"""Carries rows between nodes for CPU ranks, and for GPU ranks that cannot use NCCL."""

import contextlib
import datetime
import threading
import uuid
from typing import Any

import torch
import torch.distributed as dist

Messages = list[tuple[int, torch.Tensor]]

# The engine keeps the time, and gloo's own limit would close every connection.
_FOREVER = datetime.timedelta(days=1000)
_DATA_TAG = 0
_UNUSED_TAG = 1


def _store_of(process_group: dist.ProcessGroup) -> object:
    if hasattr(process_group, "get_group_store"):
        return process_group.get_group_store()
    # Up to PyTorch 2.7 there is only this.
    return dist.distributed_c10d._get_process_group_store(process_group)


class GlooMessenger:
    """Making one is collective. It has its own connections, so a failure spares the caller's.

    gloo's waits cannot be polled or interrupted, so another thread does them.
    """

    def __init__(self, process_group: dist.ProcessGroup, timeout: float) -> None:
        names = [""] * process_group.size()
        dist.all_gather_object(names, uuid.uuid4().hex, group=process_group)
        # PyTorch's type stubs lack what is used of these two classes.
        untyped: Any = dist
        self._gloo = untyped.ProcessGroupGloo(
            untyped.PrefixStore(f"seqweave/{names[0]}", _store_of(process_group)),
            process_group.rank(),
            process_group.size(),
            datetime.timedelta(seconds=min(timeout, _FOREVER.total_seconds())),
        )
        self._waiter = threading.Thread()
        self._peer = 0
        self._error: str | None = None

    def start(self, sends: Messages, receives: Messages) -> None:
        self._peer = (sends or receives)[0][0]
        self._waiter = threading.Thread(target=self._exchange, args=(sends, receives), daemon=True)
        self._waiter.start()

    def wait(self, seconds: float) -> bool | str:
        """Whether the messages are done, or why they never will be."""
        self._waiter.join(seconds)
        return not self._waiter.is_alive() and (self._error or True)

    def close(self) -> None:
        if self._waiter.is_alive():
            # A wait that times out fails all the others, which is the only way to end them.
            with contextlib.suppress(RuntimeError):
                unsent = self._gloo.recv([torch.empty(1, device="cpu")], self._peer, _UNUSED_TAG)
                unsent.wait(datetime.timedelta(milliseconds=1))
            self._waiter.join(5)

    def _exchange(self, sends: Messages, receives: Messages) -> None:
        try:
            started = [self._gloo.recv([data], peer, _DATA_TAG) for peer, data in receives]
            started += [self._gloo.send([data], peer, _DATA_TAG) for peer, data in sends]
            for work in started:
                work.wait(_FOREVER)
        except Exception as error:
            self._error = str(error) or type(error).__name__
