"""Reads sliding-tile windows as FastVideo publishes them."""

import itertools
import json
import os
import re
import reprlib
from typing import Any

from seqweave import _arguments
from seqweave._errors import ArgumentError

Window = tuple[int, ...]

_MOST_BYTES = 256 << 20
_KEY = re.compile(r"([0-9]{1,9})_([0-9]{1,9})_([0-9]{1,9})")


def read(path: str | os.PathLike[str]) -> list[list[tuple[Window, ...]]]:
    """The windows by step, layer and head."""
    if not isinstance(path, str | os.PathLike):
        _arguments.refuse("path", path, "the path of a file")
    source = f"the windows file {os.fspath(path)!r}"
    windows: dict[tuple[int, ...], Window] = {}
    for key, value in _pairs(path, source):
        match = _KEY.fullmatch(key)
        if match is None:
            raise ArgumentError(
                f'{source} has the key {reprlib.repr(key)}; expected "step_layer_head", such as '
                '"30_30_0"'
            )
        if not (isinstance(value, list) and len(value) == 3 and all(map(_is_side, value))):
            raise ArgumentError(
                f'{source} has "{key}": {reprlib.repr(value)}; expected three positive whole '
                "numbers, [t, h, w]"
            )
        index = tuple(map(int, match.groups()))
        if index in windows:
            raise ArgumentError(f'{source} has "{key}" twice; expected each key once')
        windows[index] = tuple(map(int, value))

    steps, layers, heads = (max(axis) + 1 for axis in zip(*windows, strict=True))
    if len(windows) != steps * layers * heads:
        indices = (
            (n // heads // layers, n // heads % layers, n % heads) for n in itertools.count()
        )
        missing = "_".join(map(str, next(index for index in indices if index not in windows)))
        raise ArgumentError(
            f'{source} lacks "{missing}"; expected a window for each of {steps} steps, {layers} '
            f"layers and {heads} heads"
        )
    return [
        [tuple(windows[step, layer, head] for head in range(heads)) for layer in range(layers)]
        for step in range(steps)
    ]


def _pairs(path: str | os.PathLike[str], source: str) -> tuple[tuple[str, Any], ...]:
    try:
        with open(path, "rb") as file:
            text = file.read(_MOST_BYTES + 1)
        if len(text) > _MOST_BYTES:
            raise ValueError(f"it has more than {_MOST_BYTES} bytes")
        pairs = json.loads(text, object_pairs_hook=tuple)
    except (OSError, ValueError, RecursionError) as error:
        raise ArgumentError(f"{source} cannot be read: {error}") from error
    if not isinstance(pairs, tuple) or not pairs:
        raise ArgumentError(f'{source} has no windows; expected {{"step_layer_head": [t, h, w]}}')
    return pairs


def _is_side(value: Any) -> bool:
    return type(value) in (int, float) and 1 <= value <= 1e9 and value == int(value)
