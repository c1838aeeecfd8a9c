"""Numbers that stand for Python objects in the arguments of a torch.library operator."""

import itertools
import threading
import weakref
from typing import Any

from seqweave._errors import Error

_lock = threading.Lock()
_unused = itertools.count(1)
_handles: weakref.WeakKeyDictionary[object, int] = weakref.WeakKeyDictionary()
_objects: weakref.WeakValueDictionary[int, object] = weakref.WeakValueDictionary()


def handle(value: object) -> int:
    """Does not keep `value` alive. None has the handle 0."""
    if value is None:
        return 0
    with _lock:
        if value not in _handles:
            _handles[value] = next(_unused)
            _objects[_handles[value]] = value
        return _handles[value]


def find(number: int) -> Any:
    value = _objects.get(number)
    if value is None and number != 0:
        raise Error("a compiled graph names a group, mask or placement that no longer exists")
    return value
