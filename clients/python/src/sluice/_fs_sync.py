"""A session's files, for the blocking client."""

from __future__ import annotations

import os
from collections.abc import Iterator
from typing import IO, TYPE_CHECKING, Self

from ._connect import StrPath
from ._files import Content
from ._fs import AsyncFileSystem, AsyncWatcher
from .messages import FileChange, FileEntry, FileResponse

if TYPE_CHECKING:
    from ._sync import _Loop

_Entries = list[FileEntry]


class FileSystem:
    """Works on a session's files without waiting for its turns.

    A path is absolute, or relative to the workspace. A refusal is raised as `Refused`, whose `reasons[0].rule` names
    the cause. Whatever DLP masks, and whatever else Sluice warns of, is a `FileWarning`.
    """

    def __init__(self, loop: _Loop, files: AsyncFileSystem) -> None:
        self._loop = loop
        self._files = files

    def as_root(self) -> FileSystem:
        """Return the same files with root's rights, for a session that has root."""
        return FileSystem(self._loop, self._files.as_root())

    def stat(self, path: str) -> FileEntry:
        """Describe a path. A link is described, not followed."""
        return self._loop.call(lambda: self._files.stat(path))

    def exists(self, path: str) -> bool:
        """Report whether anything is at a path."""
        return self._loop.call(lambda: self._files.exists(path))

    def list(self, path: str = ".", *, depth: int = 1) -> _Entries:
        """Describe what a folder holds, down to a depth. Each folder is followed by its own entries."""
        return self._loop.call(lambda: self._files.list(path, depth=depth))

    def read(self, path: str, *, offset: int = 0, length: int = 0) -> Content:
        """Return a file as DLP releases it, or a range of that. A length of zero means up to the end."""
        return self._loop.call(lambda: self._files.read(path, offset=offset, length=length))

    def download(self, path: str, target: StrPath | IO[bytes]) -> None:
        """Write a file to a path here or to an open file, with one chunk in memory at a time."""
        self._loop.call(lambda: self._files.download(path, target))

    def write(self, path: str, content: str | bytes | os.PathLike[str] | IO[bytes], *, mode: int = 0) -> FileResponse:
        """Create or replace a file at once: from text, bytes, the Path of a file here, or an open file.

        Values that were masked when it was read are put back. The response has the `findings` of analysis.
        """
        return self._loop.call(lambda: self._files.write(path, content, mode=mode))

    def edit(self, path: str, old_text: str, new_text: str, *, all: bool = False) -> FileResponse:
        """Replace the one place where a file has `old_text`, or with `all` every place."""
        return self._loop.call(lambda: self._files.edit(path, old_text, new_text, all=all))

    def mkdir(self, path: str, *, mode: int = 0) -> bool:
        """Make a folder and those above it, and report whether it is new."""
        return self._loop.call(lambda: self._files.mkdir(path, mode=mode))

    def move(self, path: str, to: str) -> FileEntry:
        """Rename a file or folder. It replaces a file that is there."""
        return self._loop.call(lambda: self._files.move(path, to))

    def remove(self, path: str, *, recursive: bool = False) -> None:
        """Delete a file, a link or an empty folder, or with `recursive` all that is below it too."""
        self._loop.call(lambda: self._files.remove(path, recursive=recursive))

    def watch(self, path: str = ".", *, recursive: bool = False) -> Watcher:
        """Return once every later change in a folder will be seen."""
        return Watcher(self._loop, self._loop.call(lambda: self._files.watch(path, recursive=recursive)))


class Watcher:
    """The changes in a folder. Iterate over it, or call `changes`. Leaving `with` closes it."""

    def __init__(self, loop: _Loop, watcher: AsyncWatcher) -> None:
        self._loop = loop
        self._watcher = watcher

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __iter__(self) -> Iterator[FileChange]:
        return self._loop.iterate(self._watcher.__aiter__())

    def changes(self, wait: float = 0) -> list[FileChange]:
        """Return the changes since the call before. If there are none yet, wait for one, up to 60 seconds."""
        return self._loop.call(lambda: self._watcher.changes(wait))

    def close(self) -> None:
        """End the watch, unless it has ended."""
        self._loop.call(self._watcher.close)
