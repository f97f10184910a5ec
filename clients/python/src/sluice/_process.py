"""A handle on a running program, for asyncio."""

from __future__ import annotations

import asyncio
import contextlib
import signal as signals
from collections.abc import AsyncGenerator
from typing import TYPE_CHECKING, Self

from ._errors import Refused
from .messages import Event, Result

if TYPE_CHECKING:
    from ._async import AsyncClient

MAX_INPUT = 256 << 10
"""The most that one call of `input` takes."""


class AsyncProcess:
    """A running program. Iterating gives the events that this handle has not read yet, up to the program's end.

    Dropping the handle leaves the program running. Leaving `async with` cancels it.
    """

    def __init__(self, client: AsyncClient, id: str) -> None:
        self.id = id
        self.pid = 0
        """Its id in the sandbox, once the event of its start has been read."""
        self._client = client
        self._link = client._link
        self._stream = client.follow(id)
        self._unread = ""

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.cancel()

    async def __aiter__(self) -> AsyncGenerator[Event, None]:
        async with contextlib.aclosing(self._stream.__aiter__()) as events:
            async for event in events:
                self.pid = event.pid or self.pid
                yield event

    async def read_until(self, text: str, timeout: float | None = None) -> str:
        """Return the output of both streams up to and including a text, such as a prompt. The next call goes on from there.

        It raises `EOFError` if the program ends first, and `TimeoutError` after that many seconds. Neither loses output.
        """
        if text not in self._unread:
            async with asyncio.timeout(timeout), contextlib.aclosing(self.__aiter__()) as events:
                async for event in events:
                    self._unread += event.text
                    if text in self._unread[-len(event.text) - len(text) :]:
                        break
                else:
                    raise EOFError(f"{self._stream.result.status} before it printed {text!r}; last came {self._unread[-500:]!r}")
        before, found, self._unread = self._unread.partition(text) if text else ("", "", self._unread)
        return before + found

    async def input(self, data: str | bytes) -> None:
        """Write to its standard input, exactly: end a line with a newline. It needs `stdin_open` or a `terminal`."""
        content = data.encode() if isinstance(data, str) else data
        for at in range(0, len(content), MAX_INPUT):
            await self._link.control("input", {"id": self.id, "base64": content[at : at + MAX_INPUT]})

    async def close_input(self) -> None:
        """End its standard input. On a terminal that types Ctrl-D."""
        await self._link.control("input", {"id": self.id, "close": True})

    async def signal(self, signal: str | signals.Signals) -> None:
        """Send a signal, such as "SIGINT" or `signal.SIGTERM`, to its process group."""
        name = signal.name if isinstance(signal, signals.Signals) else signal
        await self._link.control("signal", {"id": self.id, "signal": name})

    async def resize(self, rows: int, cols: int) -> None:
        """Set the size of its terminal."""
        await self._link.control("resize", {"id": self.id, "rows": rows, "cols": cols})

    async def wait(self, timeout: float | None = None) -> Result:
        """Return the final result. After that many seconds it raises `TimeoutError`, and the program goes on."""
        async with asyncio.timeout(timeout):
            return await self._client.wait(self.id)

    async def cancel(self) -> Result:
        """Kill it and all that it started, and return the final result. It may have ended already."""
        await self._client.cancel(self.id)
        return await self.wait()

    async def _started(self, submitted: Result) -> Self:
        """Wait until it runs. A program that could not be executed has a result, which `wait` returns."""
        result = submitted
        if submitted.pending or submitted.accepted_at:
            async with contextlib.aclosing(self.__aiter__()) as events:
                async for event in events:
                    if event.type == "start":
                        return self
            result, self._stream = self._stream.result, self._client.follow(self.id)
        if result.exit_code < 0:
            raise Refused(result.status, result.reasons, result.retry_after or None)
        return self
