"""Sessions, for asyncio."""

from __future__ import annotations

import errno
import os
import re
import warnings
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Self, Unpack

from ._connect import StrPath
from ._errors import FileWarning, Refused
from ._files import Content, Files
from ._fs import AsyncFileSystem
from ._process import AsyncProcess
from ._stream import AsyncStream
from .messages import Options, ProcessesResponse, ProcessInfo, Result

if TYPE_CHECKING:
    from ._async import AsyncClient


class AsyncSession:
    """A sandbox that keeps its files, processes and variables from turn to turn. Leaving `async with` closes it.

    `run` and `stream` return a denial as a result. The other methods raise it as `Refused`.
    """

    def __init__(self, client: AsyncClient, name: str, defaults: Options) -> None:
        self.name = name
        self._client = client
        self._defaults = defaults
        claims = {"session": name, "user": defaults.get("user", ""), "labels": defaults.get("labels", {})}
        self.fs = AsyncFileSystem(client._link, claims, self._must)
        """Its files, on any path and without waiting for a turn."""

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        """Cancel the unfinished turns, end the session and free its name. It need not be open."""
        await self._client._close_session(self.name)
        self.fs._is_open = False

    async def run(self, code: str = "", *, files: Files | None = None, **options: Unpack[Options]) -> Result:
        """Take a turn."""
        return await self._client.run(code, files=files, **self._turn(code, options))

    def stream(self, code: str = "", *, files: Files | None = None, **options: Unpack[Options]) -> AsyncStream:
        """Take a turn, with live output."""
        return self._client.stream(code, files=files, **self._turn(code, options))

    async def start(self, code: str = "", *, files: Files | None = None, **options: Unpack[Options]) -> AsyncProcess:
        """Start a concurrent turn, and return once it is running. For input, give `stdin_open` or a `terminal`."""
        options.setdefault("concurrent", True)
        return await self._client.start(code, files=files, **self._turn(code, options))

    async def processes(self) -> list[ProcessInfo]:
        """Return the turns that are running, oldest first. The client's `attach` takes their ids."""
        return (await self._client._link.ask("processes", {"session": self.name}, ProcessesResponse)).processes

    async def write(self, files: Files) -> None:
        """Put files in the working directory. Values that were masked when a file was read are put back."""
        await self._must(files)

    async def read(self, path: str) -> Content:
        """Return one file of the working directory, as DLP releases it."""
        result = await self._must(artifacts=[re.sub(r"[][*?{}\\]", r"\\\g<0>", path)])
        if len(result.artifacts) != 1:
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), path)
        return await self._client.read(result.artifacts[0])

    async def save(self, pattern: str, folder: StrPath) -> list[Path]:
        """Copy the files that match a glob, such as "out/**", to a folder here, as `AsyncClient.save` does."""
        return await self._client.save(await self._must(artifacts=[pattern]), folder)

    async def snapshot(self, name: str) -> None:
        """Save the session under a name, to resume or fork."""
        await self._must(snapshot=name)

    async def extend(self, by: timedelta | float | str) -> None:
        """Keep the session for at least this long from now."""
        await self._must(extend=by)

    async def set_deadline(self, after: timedelta | float | str, action: str = "expire") -> None:
        """Stop the session this long from now: "expire", "close", "pause" or "pause-files". With 0 and "pause" it pauses now."""
        await self._must(deadline=after, on_deadline=action, existing=True)

    async def restart(self, *, kernel: str = "", language: str = "", shell: str = "") -> None:
        """Start a kernel, or the shell of that name, afresh. Its variables are gone, and files stay."""
        if shell:
            await self._must(language="bash", shell=shell, restart=True)
            return
        language = language or self._defaults.get("language", "python")
        await self._must(language=language, kernel=kernel or self._defaults.get("kernel", ""), restart=True)

    def _turn(self, code: str, options: Options) -> Options:
        defaults = self._defaults.copy()
        if not code and not options.get("command"):  # Only a program can have these.
            defaults.pop("env", None)
            defaults.pop("cwd", None)
            defaults.pop("concurrent", None)
            defaults.pop("stdin_open", None)
        interpreted = bool(code) and "terminal" not in options
        is_bash = options.get("language", defaults.get("language", "python")) in ("bash", "sh", "shell")
        if not interpreted or is_bash:
            defaults.pop("kernel", None)
        if not interpreted or not is_bash:
            defaults.pop("shell", None)
        return {**defaults, **options, "session": self.name}

    async def _must(self, files: Files | None = None, **options: Unpack[Options]) -> Result:
        """Take a turn that runs no code, and wait for it even if an approver must see it first."""
        result = await self.run(files=files, **options)
        if result.pending:
            result = await self._client.wait(result.id)
        if not result.ok:
            raise Refused(result.status, result.reasons)
        for warning in result.warnings:
            if files or warning.rule == "artifacts":
                warnings.warn(warning.message, FileWarning, stacklevel=1)
        return result
