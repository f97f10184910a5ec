"""Files in and out, one chunk in memory at a time."""

import asyncio
import contextlib
import hashlib
import io
import os
import re
import secrets
import warnings
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import IO

from ._connect import StrPath
from ._errors import Error, FileWarning, Refused
from ._link import Link
from .messages import Artifact, DeleteResponse, DownloadResponse, File, Reason, UploadResponse

Files = Mapping[str, str | bytes | os.PathLike[str]] | Sequence[File]
"""By name in the sandbox: text, bytes, or the Path of a file or folder here. Or the contract's own list."""

CHUNK = 512 << 10
INLINE = 512 << 10
"""How much of its files a request carries itself, so that it fits a stock NATS server's 1 MiB."""

MAX_COMPARED = 64 << 20
MARKER = re.compile(rb'"?\[REDACTED:[a-z0-9._-]+\]"?')


class Content(bytes):
    """A file's bytes, as DLP released them."""

    masked: Sequence[str] = ()
    """The classes of the values that read `[REDACTED:class]`. Writing the text back to the same file restores them."""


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
            file["default_mode"], size = status.st_mode & 0o777, status.st_size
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
            yield name, content.encode(errors="surrogateescape")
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
        try:
            stored = await link.ask("upload", chunk, UploadResponse)
        except Refused:
            if stored.object:  # What has been stored would count towards the tenant's share.
                with contextlib.suppress(Error):
                    await link.ask("delete", {"object": stored.object}, DeleteResponse)
            raise
        if not following:
            return stored.object
        data = following


async def download(link: Link, source: Artifact | str, target: IO[bytes]) -> None:
    if isinstance(source, Artifact):
        if source.withheld:
            raise Refused("blocked", [Reason(stage="dlp", rule="withheld", message=f"{source.path}: {source.withheld}")])
        if source.masked:
            classes = ", ".join(source.masked)
            warnings.warn(f"{source.path} was read with values masked ({classes})", FileWarning, stacklevel=1)
        if source.uninspected:
            warnings.warn(f"{source.path} was not inspected: DLP scanned only its raw bytes", FileWarning, stacklevel=1)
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


async def read(link: Link, source: Artifact | str) -> Content:
    buffer = io.BytesIO()
    await download(link, source, buffer)
    content = Content(buffer.getbuffer())
    if isinstance(source, Artifact):
        content.masked = source.masked
    return content


def _hides(masked: Path, plain: Path) -> bool:
    """Report whether plain could lose a real value: it is no masked copy, or has a line that masked has with a marker in it."""
    with masked.open("rb") as new_file, plain.open("rb") as old_file:
        new, old = ({line.strip() for line in file.read(MAX_COMPARED).splitlines()} for file in (new_file, old_file))
    if not any(map(MARKER.search, old)):
        return any(old)
    removed = [line for line in old - new if line and not MARKER.search(line)]
    added = sorted(line for line in new - old if MARKER.search(line))

    def has_parts(line: bytes, first: bytes, *others: bytes) -> bool:
        found, rest = line.startswith(first), line[len(first) :]
        for part in filter(None, others):
            _, separator, rest = rest.partition(part)
            found = found and bool(separator)
        return found

    return any(has_parts(line, *parts) for parts in map(MARKER.split, added[:100]) for line in removed)


def _put_in_place(partial: Path, path: Path, masked: bool) -> None:
    if path.is_file():
        if masked and _hides(partial, path):
            message = f"{path} may have real values where the sandbox's copy is masked: move it away, or use another name"
            raise Refused("blocked", [Reason(stage="dlp", rule="masked-write", message=message)])
        partial.chmod(path.stat().st_mode & 0o777)
    partial.replace(path)


async def replace(link: Link, source: Artifact | str, path: Path) -> None:
    """Download beside path, so that a failure leaves what was there."""
    mode = 0o644 | (source.mode & 0o111 if isinstance(source, Artifact) else 0)
    partial = path.with_name(f".sluice-{secrets.token_hex(8)}")
    try:
        with os.fdopen(os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_EXCL | getattr(os, "O_BINARY", 0), mode), "wb") as file:
            await download(link, source, file)
        await asyncio.to_thread(_put_in_place, partial, path, isinstance(source, Artifact) and bool(source.masked))
    finally:
        partial.unlink(missing_ok=True)


async def save(link: Link, artifacts: Sequence[Artifact], folder: Path) -> list[Path]:
    """Write artifacts below folder and nowhere else, since a sandbox chose their names."""
    saved: dict[Path, None] = {}
    for artifact in artifacts:
        if artifact.withheld:
            warnings.warn(f"{artifact.path} was withheld: {artifact.withheld}", FileWarning, stacklevel=1)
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
