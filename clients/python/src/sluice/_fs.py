"""A session's files, for asyncio."""

from __future__ import annotations

import asyncio
import contextlib
import io
import os
import warnings
from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping
from pathlib import Path
from typing import IO, Any, Self

from . import _files
from ._connect import StrPath
from ._errors import Error, FileWarning, Refused
from ._files import Content
from ._link import Link
from .messages import Artifact, DeleteResponse, FileChange, FileEntry, FileResponse, SessionsResponse

PATIENCE = 12 * 60.0
"""Seconds for which an operation may go on, as on a file of a gigabyte."""

_Entries = list[FileEntry]


class NoSuchFile(Refused, FileNotFoundError):
    """The session has no file at the path."""


class AsyncFileSystem:
    """Works on a session's files without waiting for its turns.

    A path is absolute, or relative to the workspace. A refusal is raised as `Refused`, whose `reasons[0].rule` names
    the cause. Whatever DLP masks, and whatever else Sluice warns of, is a `FileWarning`.
    """

    def __init__(self, link: Link, fields: Mapping[str, Any], open_session: Callable[[], Awaitable[object]]) -> None:
        self._link = link
        self._fields = fields
        self._open_session = open_session
        self._opening = asyncio.Lock()
        self._is_open = False

    def as_root(self) -> AsyncFileSystem:
        """Return the same files with root's rights, for a session that has root."""
        return AsyncFileSystem(self._link, {**self._fields, "root": True}, self._open_session)

    async def stat(self, path: str) -> FileEntry:
        """Describe a path. A link is described, not followed."""
        return _entry(await self._do("stat", path=path))

    async def exists(self, path: str) -> bool:
        """Report whether anything is at a path."""
        try:
            await self.stat(path)
        except NoSuchFile:
            return False
        return True

    async def list(self, path: str = ".", *, depth: int = 1) -> _Entries:
        """Describe what a folder holds, down to a depth. Each folder is followed by its own entries."""
        page = await self._do("list", path=path, depth=depth)
        entries = page.entries
        while page.cursor:
            page = await self._do("list", path=path, depth=depth, cursor=page.cursor)
            entries += page.entries
        return entries

    async def read(self, path: str, *, offset: int = 0, length: int = 0) -> Content:
        """Return a file as DLP releases it, or a range of that. A length of zero means up to the end."""
        async with self._reading(path, offset=offset, length=length) as artifact:
            return await _files.read(self._link, artifact)

    async def download(self, path: str, target: StrPath | IO[bytes]) -> None:
        """Write a file to a path here or to an open file, with one chunk in memory at a time."""
        async with self._reading(path) as artifact:
            if isinstance(target, str | os.PathLike):
                await _files.replace(self._link, artifact, Path(target))
            else:
                await _files.download(self._link, artifact, target)

    async def write(self, path: str, content: str | bytes | os.PathLike[str] | IO[bytes], *, mode: int = 0) -> FileResponse:
        """Create or replace a file at once: from text, bytes, the Path of a file here, or an open file.

        Values that were masked when it was read are put back. The response has the `findings` of analysis.
        """
        fields: dict[str, Any] = {"path": path, "mode": mode}
        if isinstance(content, str):
            content = content.encode(errors="surrogateescape")
        if isinstance(content, os.PathLike):
            status = os.stat(content)
            fields["default_mode"] = status.st_mode & 0o777
            if status.st_size <= _files.INLINE:
                content = await asyncio.to_thread(Path(content).read_bytes)
        if isinstance(content, bytes | bytearray) and len(content) <= _files.INLINE:
            return await self._do("write", base64=content, **fields)
        name = await _files.upload(self._link, io.BytesIO(content) if isinstance(content, bytes) else content)
        try:
            return await self._do("write", object=name, **fields)
        finally:
            await self._discard(name)

    async def edit(self, path: str, old_text: str, new_text: str, *, all: bool = False) -> FileResponse:
        """Replace the one place where a file has `old_text`, or with `all` every place."""
        return await self._do("edit", path=path, old_text=old_text, new_text=new_text, all=all)

    async def mkdir(self, path: str, *, mode: int = 0) -> bool:
        """Make a folder and those above it, and report whether it is new."""
        return (await self._do("mkdir", path=path, mode=mode)).created

    async def move(self, path: str, to: str) -> FileEntry:
        """Rename a file or folder. It replaces a file that is there."""
        return _entry(await self._do("move", path=path, to=to))

    async def remove(self, path: str, *, recursive: bool = False) -> None:
        """Delete a file, a link or an empty folder, or with `recursive` all that is below it too."""
        await self._do("remove", path=path, recursive=recursive)

    async def watch(self, path: str = ".", *, recursive: bool = False) -> AsyncWatcher:
        """Return once every later change in a folder will be seen."""
        return AsyncWatcher(self, await self._do("watch", path=path, recursive=recursive))

    @contextlib.asynccontextmanager
    async def _reading(self, path: str, **fields: int) -> AsyncGenerator[Artifact, None]:
        read = await self._do("read", path=path, **fields)
        content = read.base64 if read.text is None else read.text.encode()
        try:
            yield Artifact(
                path=path,
                mode=_entry(read).mode,
                base64=content,
                object=read.object,
                masked=read.masked,
                uninspected=read.uninspected,
            )
        finally:
            if read.object:
                await self._discard(read.object)

    async def _discard(self, name: str) -> None:
        with contextlib.suppress(Error):  # It expires by itself.
            await self._link.ask("delete", {"object": name}, DeleteResponse)

    async def _open(self) -> None:
        """Open the session with its own defaults, unless it exists."""
        async with self._opening:
            if not self._is_open:
                page = await self._link.ask("sessions", {"session": self._fields["session"]}, SessionsResponse)
                if not page.sessions:
                    await self._open_session()
                self._is_open = True

    async def _do(self, operation: str, **fields: Any) -> FileResponse:
        await self._open()
        # What can change a file is never sent twice.
        send = self._link.call if operation in ("stat", "list", "read") or "cursor" in fields else self._link.once
        response = FileResponse.from_json(await send("fs." + operation, {**self._fields, **fields}, PATIENCE))
        if response.reasons and response.reasons[0].rule == "no-such-file":
            raise NoSuchFile(response.status, response.reasons)
        if response.reasons:
            raise Refused(response.status, response.reasons, response.retry_after or None)
        messages = [warning.message for warning in response.warnings if warning.rule != "uninspected"]
        if masked := sorted({found.class_ for found in response.redactions if found.destination == "metadata"}):
            messages.append(f"names were masked ({', '.join(masked)})")
        for message in messages:
            warnings.warn(message, FileWarning, stacklevel=1)
        return response


class AsyncWatcher:
    """The changes in a folder. Iterate over it, or call `changes`. Leaving `async with` closes it."""

    def __init__(self, files: AsyncFileSystem, begun: FileResponse) -> None:
        self._files = files
        self._id = begun.watch
        self._cursor = begun.cursor

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def __aiter__(self) -> AsyncGenerator[FileChange, None]:
        while True:
            for change in await self.changes(wait=30):
                yield change

    async def changes(self, wait: float = 0) -> list[FileChange]:
        """Return the changes since the call before. If there are none yet, wait for one, up to 60 seconds."""
        response = await self._files._do("watch", watch=self._id, cursor=self._cursor, wait=wait)
        self._cursor = response.cursor
        return response.changes

    async def close(self) -> None:
        """End the watch, unless it has ended."""
        try:
            await self._files._do("watch", watch=self._id, close=True)
        except Refused as refusal:
            if refusal.status != "not_found":
                raise


def _entry(response: FileResponse) -> FileEntry:
    return response.entry or FileEntry()
