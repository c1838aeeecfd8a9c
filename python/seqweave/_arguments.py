"""Checks of Python types. Values and shapes are checked by the C++ core."""

import numbers
import operator
import os
import reprlib
import sys
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar

import torch
import torch.utils.dlpack

from seqweave._errors import ArgumentError

if TYPE_CHECKING:
    from numpy.typing import NDArray

    Array = torch.Tensor | NDArray[Any]
else:
    # The package does not need NumPy.
    Array = torch.Tensor

T = TypeVar("T")

INTEGERS = (torch.int32, torch.int64)

# Unlike Tensor.__dlpack__, this touches no stream and takes tensors that require a gradient.
to_dlpack = torch.utils.dlpack.to_dlpack  # type: ignore[attr-defined]


def refuse(name: str, value: object, expected: str) -> NoReturn:
    if isinstance(value, torch.Tensor):
        shown = f"a {value.dtype} tensor of shape {list(value.shape)} on {value.device}"
    elif type(value).__module__.endswith(".flex_attention") and hasattr(value, "kv_indices"):
        # Its class has the name of ours.
        shown = "a mask of FlexAttention, which seqweave.BlockMask.from_flex converts"
    else:
        shown = f"{reprlib.repr(value)} ({type(value).__name__})"
    raise ArgumentError(f"{name} is {shown}; expected {expected}")


def instance(name: str, value: object, kind: type[T]) -> T:
    if not isinstance(value, kind):
        refuse(name, value, f"a {kind.__name__}")
    return value


def integer(name: str, value: Any) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        refuse(name, value, "an integer")
    if isinstance(value, bool) or abs(number) >= 2**31:
        refuse(name, value, "an integer below 2^31")
    return number


def real(name: str, value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        refuse(name, value, "a number")
    return float(value)


def path(value: object) -> bytes:
    if not isinstance(value, str | os.PathLike) or b"\0" in os.fsencode(value):
        refuse("path", value, "the path of a file")
    return os.fsencode(value)


def entries(name: str, value: Any, expected: str) -> list[Any]:
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, str) or not isinstance(value, Iterable):
        refuse(name, value, expected)
    return list(value)


def integers(name: str, value: object, count: int) -> list[int]:
    items = entries(name, value, f"{count} integers")
    if len(items) != count:
        refuse(name, value, f"{count} integers")
    return [integer(f"{name}[{index}]", item) for index, item in enumerate(items)]


def tensor(
    name: str, value: object, axes: tuple[str, ...], dtypes: tuple[torch.dtype, ...]
) -> torch.Tensor:
    if not isinstance(value, torch.Tensor) or value.ndim != len(axes):
        refuse(name, value, f"a tensor [{', '.join(axes)}]")
    if value.dtype not in dtypes:
        refuse(name, value, "type " + " or ".join(map(str, dtypes)))
    if value.layout != torch.strided or not (value.is_cpu or value.is_cuda):
        refuse(name, value, "a strided tensor on the CPU or a CUDA device")
    return value


def host_tensor(
    name: str, value: Any, axes: tuple[str, ...], dtypes: tuple[torch.dtype, ...]
) -> torch.Tensor:
    """A tensor or a NumPy array that the host reads, as a tensor on the CPU."""
    numpy = sys.modules.get("numpy")
    # Other subclasses, such as masked arrays, mean more than their memory holds.
    if numpy is not None and type(value) in (numpy.ndarray, numpy.memmap):
        names = [str(dtype).removeprefix("torch.") for dtype in dtypes]
        if value.ndim != len(axes) or value.dtype.name not in names:
            raise ArgumentError(
                f"{name} is a NumPy array of {value.dtype} with shape {list(value.shape)}; "
                f"expected {' or '.join(names)} [{', '.join(axes)}]"
            )
        # PyTorch shares no array that is reversed, read-only or in the other byte order.
        value = torch.from_numpy(numpy.array(value, value.dtype.name, order="C"))
    return tensor(name, value, axes, dtypes).cpu()


def array(name: str, value: torch.Tensor) -> object:
    """A caller's tensor for the core, which reads its memory directly."""
    if type(value) is not torch.Tensor:
        collectives = sys.modules.get("torch.distributed._functional_collectives")
        if collectives is not None and isinstance(value, collectives.AsyncCollectiveTensor):
            value = value.wait()
    if not _has_memory(value):
        raise ArgumentError(
            f"{name} is a {type(value).__name__} with no memory of its own; expected a plain "
            "tensor, such as a DTensor's to_local()"
        )
    # `is_neg` lets go of Python's lock, and such views are parts of complex numbers, so strided.
    if value.stride(-1) != 1 and value.is_neg():
        raise ArgumentError(f"{name} is a lazily negated view; expected its resolve_neg()")
    return to_dlpack(value)


def _has_memory(value: torch.Tensor) -> bool:
    """A view of a tensor without memory has its offset for an address."""
    try:
        return value.data_ptr() != value.storage_offset() * value.itemsize or value.numel() == 0
    except RuntimeError:
        return False


def device_ordinal(name: str, value: Any) -> int:
    """The CUDA ordinal, or -1 for the CPU."""
    try:
        device = torch.device("cuda", value) if isinstance(value, int) else torch.device(value)
    except (RuntimeError, TypeError):
        device = None
    if device is None or device.type not in ("cpu", "cuda"):
        refuse(name, value, "'cpu', 'cuda' or 'cuda:N'")
    if device.type == "cpu":
        return -1
    if device.index is not None:
        return device.index
    return torch.cuda.current_device() if torch.cuda.is_available() else 0


def token_order(value: object) -> object:
    """A caller's token order as an int32 array for the core, or None."""
    if value is None:
        return None
    order = host_tensor("token_order", value, ("tokens",), INTEGERS)
    return array("token_order", order.clamp(-1, 2**31 - 1).int().contiguous())


def block_sizes(value: object) -> list[int]:
    """One size, or (query, key), as both."""
    return integers("block_size", (value, value) if isinstance(value, numbers.Number) else value, 2)


def indices(raw: bytearray) -> torch.Tensor:
    """The core's int32 token indices as an int64 tensor."""
    if not raw:
        return torch.empty(0, dtype=torch.int64, device="cpu")
    return torch.frombuffer(raw, dtype=torch.int32).long()
