"""Files in and out, one chunk in memory at a time."""

import asyncio
import hashlib
import io
import os
import secrets
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import IO

from ._connect import StrPath
from ._errors import Error, Refused
from ._link import Link
from .messages import Artifact, DownloadResponse, File, Reason, UploadResponse

Files = Mapping[str, str | bytes | os.PathLike[str]] | Sequence[File]
"""By name in the sandbox: text, bytes, or the Path of a file or folder here. Or the contract's own list."""

CHUNK = 512 << 10
INLINE = 512 << 10
"""How much of its files a request carries itself, so that it fits a stock NATS server's 1 MiB."""


async def attach(link: Link, files: Files) -> list[File]:
    """Turn files into the contract's form, uploading those that would crowd the request."""
    if not isinstance(files, Mapping):
        return list(files)
    attached: list[File] = []
    room = INLINE
    for name, content in await asyncio.to_thread(list, _expand(files)):
        file = File(path=name)
        if isinstance(content, Path):
            status = content.stat()
            file["mode"], size = status.st_mode & 0o777, status.st_size
        else:
            size = len(content)
        if size > room:
            file["object"] = await upload(link, content)
        else:
            file["base64"] = content.read_bytes() if isinstance(content, Path) else content
            room -= size
        attached.append(file)
    return attached


def _expand(files: Mapping[str, str | bytes | os.PathLike[str]]) -> Iterator[tuple[str, bytes | Path]]:
    for name, content in files.items():
        if isinstance(content, str):
            yield name, content.encode(errors="replace")
        elif not isinstance(content, os.PathLike):
            yield name, content
        elif not (top := Path(content)).is_dir():
            yield name, top
        else:
            for folder, folders, names in os.walk(top, onerror=_raise):
                folders[:] = sorted(set(folders) - {".git"})
                for found in (Path(folder, each) for each in sorted(names)):
                    if found.is_file() and not found.is_symlink():  # A link could lead anywhere.
                        yield str(PurePosixPath(name, found.relative_to(top).as_posix())), found


def _raise(error: OSError) -> None:
    raise error


async def upload(link: Link, source: bytes | StrPath | IO[bytes]) -> str:
    if isinstance(source, bytes | bytearray):
        source = io.BytesIO(source)
    elif isinstance(source, str | os.PathLike):
        with await asyncio.to_thread(Path(source).open, "rb") as file:
            return await upload(link, file)
    stored = UploadResponse()
    data = await asyncio.to_thread(source.read, CHUNK)
    while True:
        following = await asyncio.to_thread(source.read, CHUNK) if data else b""  # Only an empty read is the end.
        chunk = {"object": stored.object, "offset": stored.size, "data": data, "last": not following}
        stored = await link.ask("upload", chunk, UploadResponse)
        if not following:
            return stored.object
        data = following


async def download(link: Link, source: Artifact | str, target: IO[bytes]) -> None:
    if isinstance(source, Artifact):
        if source.withheld:
            raise Refused("blocked", [Reason(stage="dlp", rule="withheld", message=f"{source.path}: {source.withheld}")])
        if not source.object:
            target.write(source.base64 or b"")
            return
        source = source.object
    digest, offset, chunk = hashlib.sha256(), 0, DownloadResponse()
    while not chunk.last:
        chunk = await link.ask("download", {"object": source, "offset": offset}, DownloadResponse)
        await asyncio.to_thread(target.write, chunk.data)
        digest.update(chunk.data)
        offset += len(chunk.data)
    if digest.hexdigest() != chunk.sha256:
        raise Error("the downloaded object does not match its digest")


async def read(link: Link, source: Artifact | str) -> bytes:
    content = io.BytesIO()
    await download(link, source, content)
    return content.getvalue()


async def replace(link: Link, source: Artifact | str, path: Path) -> None:
    """Download beside path, so that a failure leaves what was there."""
    mode = 0o644 | (source.mode & 0o111 if isinstance(source, Artifact) else 0)
    partial = path.with_name(f".sluice-{secrets.token_hex(8)}")
    try:
        with os.fdopen(os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_EXCL | getattr(os, "O_BINARY", 0), mode), "wb") as file:
            await download(link, source, file)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


async def save(link: Link, artifacts: Sequence[Artifact], folder: Path) -> list[Path]:
    """Write artifacts below folder and nowhere else, since a sandbox chose their names."""
    saved: dict[Path, None] = {}
    for artifact in artifacts:
        # Git would run hooks and settings from its folder.
        if artifact.withheld or ".git" in (part.lower() for part in Path(artifact.path).parts):
            continue
        path, copy = folder / artifact.path, 1
        while path in saved:  # Two names can be masked to the same one.
            copy += 1
            path = folder / f"{artifact.path}.{copy}"
        if path.name == ".." or not path.parent.resolve().is_relative_to(os.path.realpath(folder)):
            raise Error(f"{artifact.path!r} would be saved outside {folder}")
        path.parent.mkdir(parents=True, exist_ok=True)
        await replace(link, artifact, path)
        saved[path] = None
    return list(saved)
