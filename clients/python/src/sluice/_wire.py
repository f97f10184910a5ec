"""The JSON form of the contract."""

import base64
import dataclasses
import functools
import json
import os
import types
import typing
from collections.abc import Mapping
from datetime import datetime, timedelta
from typing import Any, Self


@dataclasses.dataclass(frozen=True, kw_only=True)
class Message:
    """A message from the server."""

    raw: Mapping[str, Any] = dataclasses.field(default_factory=dict, repr=False, compare=False)
    """The JSON as it came, with any fields that this release does not know."""

    @classmethod
    def from_json(cls, raw: Mapping[str, Any]) -> Self:
        """Read a message from parsed JSON."""
        fields = _fields(typing.cast(type, cls))
        known = {name: _decode(kind, raw[key]) for key, name, kind in fields if raw.get(key) is not None}
        return cls(raw=raw, **known)


@functools.cache
def _fields(cls: type) -> list[tuple[str, str, Any]]:
    """List each field's JSON key, its name (`class_` for a keyword) and its type."""
    kinds = typing.get_type_hints(cls)
    return [(name.removesuffix("_"), name, kinds[name]) for name in cls.__annotations__]


def _decode(kind: Any, value: Any) -> Any:
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin is types.UnionType:
        return _decode(arguments[0], value)
    if origin is list:
        return [_decode(arguments[0], item) for item in value]
    if origin is dict:
        return {key: _decode(arguments[1], item) for key, item in value.items()}
    if kind is bytes:
        return base64.b64decode(value)
    if kind is timedelta:
        return timedelta(seconds=float(value.removesuffix("s")))
    if kind is datetime:
        return datetime.fromisoformat(value)
    if kind is int and isinstance(value, str):
        return int(value, 8)  # A file's mode.
    if kind is float:
        return float(value)
    if isinstance(kind, type) and issubclass(kind, Message):
        return kind.from_json(value)
    return value


def encode(body: Mapping[str, Any]) -> bytes:
    """Write a request. Half a surrogate pair, which a model can produce, becomes a JSON escape."""
    return json.dumps(body, default=_plain, ensure_ascii=False, allow_nan=False).encode(errors="backslashreplace")


def _plain(value: object) -> object:
    if isinstance(value, bytes | bytearray):
        return base64.b64encode(value).decode()
    if isinstance(value, timedelta):
        return value.total_seconds()
    if isinstance(value, datetime):
        return value.astimezone().isoformat()
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    raise TypeError(f"a request cannot hold a {type(value).__name__}")
