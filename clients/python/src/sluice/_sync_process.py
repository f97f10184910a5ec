"""A handle on a running program, for the blocking client."""

from __future__ import annotations

import signal as signals
from collections.abc import Iterator
from typing import TYPE_CHECKING, Self

from ._process import AsyncProcess
from .messages import Event, Result

if TYPE_CHECKING:
    from ._sync import _Loop


class Process:
    """A running program. Iterating gives the events that this handle has not read yet, up to the program's end.

    Dropping the handle leaves the program running. Leaving `with` cancels it.
    """

    def __init__(self, loop: _Loop, process: AsyncProcess) -> None:
        self.id = process.id
        self._loop = loop
        self._process = process

    @property
    def pid(self) -> int:
        """Its id in the sandbox, once the event of its start has been read."""
        return self._process.pid

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.cancel()

    def __iter__(self) -> Iterator[Event]:
        return self._loop.iterate(self._process.__aiter__())

    def read_until(self, text: str, timeout: float | None = None) -> str:
        """Return the output of both streams up to and including a text, such as a prompt. The next call goes on from there.

        It raises `EOFError` if the program ends first, and `TimeoutError` after that many seconds. Neither loses output.
        """
        return self._loop.call(lambda: self._process.read_until(text, timeout))

    def input(self, data: str | bytes) -> None:
        """Write to its standard input, exactly: end a line with a newline. It needs `stdin_open` or a `terminal`."""
        self._loop.call(lambda: self._process.input(data))

    def close_input(self) -> None:
        """End its standard input. On a terminal that types Ctrl-D."""
        self._loop.call(self._process.close_input)

    def signal(self, signal: str | signals.Signals) -> None:
        """Send a signal, such as "SIGINT" or `signal.SIGTERM`, to its process group."""
        self._loop.call(lambda: self._process.signal(signal))

    def resize(self, rows: int, cols: int) -> None:
        """Set the size of its terminal."""
        self._loop.call(lambda: self._process.resize(rows, cols))

    def wait(self, timeout: float | None = None) -> Result:
        """Return the final result. After that many seconds it raises `TimeoutError`, and the program goes on."""
        return self._loop.call(lambda: self._process.wait(timeout))

    def cancel(self) -> Result:
        """Kill it and all that it started, and return the final result. It may have ended already."""
        return self._loop.call(self._process.cancel)
