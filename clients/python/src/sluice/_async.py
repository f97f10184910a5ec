"""The client for asyncio."""

import base64
import os
import secrets
from collections.abc import AsyncGenerator
from pathlib import Path
from typing import IO, Any, Self, Unpack

from nats.aio.client import Client as NATS

from . import _files
from ._connect import StrPath, connect
from ._errors import Error, Refused
from ._files import Content, Files
from ._link import POLL, Link, Lost, is_name
from ._methods import is_text
from ._process import AsyncProcess
from ._session import AsyncSession
from ._stream import AsyncStream
from .messages import (
    Artifact,
    CloseResponse,
    DeleteResponse,
    DiscardResponse,
    DropResponse,
    Filters,
    InventoryResponse,
    ListResponse,
    Options,
    Result,
    SessionInfo,
    SessionsResponse,
    Snapshot,
    SnapshotsResponse,
    StoredObject,
    Volume,
    VolumesResponse,
)

_Objects = list[StoredObject]
_Paths = list[Path]
_Sessions = list[SessionInfo]
_Snapshots = list[Snapshot]
_Volumes = list[Volume]


class AsyncClient:
    """A client of one tenant. It connects on first use, and any number of tasks may share it."""

    def __init__(
        self,
        server: str | NATS | None = None,
        *,
        tenant: str | None = None,
        credentials: StrPath | None = None,
        ca: StrPath | None = None,
        api_key: str | None = None,
    ) -> None:
        """Take what is not given from SLUICE_SERVER, SLUICE_TENANT, SLUICE_CREDENTIALS, SLUICE_CA and SLUICE_API_KEY.

        The server may also be an open NATS connection, which stays yours to close.
        """
        self.tenant = tenant or os.environ.get("SLUICE_TENANT") or "default"
        if not is_name(self.tenant):
            raise ValueError(f"the tenant {self.tenant!r} must be 1 to 128 letters, digits, '-' and '_'")
        self._owned = not isinstance(server, NATS)

        async def dial() -> NATS:
            return server if isinstance(server, NATS) else await connect(server, credentials, ca, api_key)

        self._link = Link(dial, self.tenant)

    async def __aenter__(self) -> Self:
        await self._link.open()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        """Disconnect. Executions and sessions go on."""
        if self._owned:
            await self._link.close()

    async def run(self, code: str = "", *, files: Files | None = None, **options: Unpack[Options]) -> Result:
        """Return the final result, or one that is `held` for approval. The code never runs twice.

        The language is Python unless you name another. Cancelling the task does not cancel the execution.
        """
        request = await self._request(code, files, options)
        try:
            result = Result.from_json(await self._link.once("run", request, POLL))
        except Lost:
            result = await self._resume(request)
        while result.pending and result.status != "held":
            result = await self._resume(request)
        return await self._with_displays(result)

    async def _resume(self, request: dict[str, Any]) -> Result:
        """Wait a while for a request that may or may not have arrived."""
        result = await self._link.result("get", {"id": request["id"], "wait": POLL})
        return await self._link.result("submit", request) if result.status == "not_found" else result

    def stream(self, code: str = "", *, files: Files | None = None, **options: Unpack[Options]) -> AsyncStream:
        """Do as `run`, with live output. The stream's `result` is there once it ends."""
        options["id"] = options.get("id") or _new_name()
        return AsyncStream(self._link, options["id"], lambda: self.run(code, files=files, **options), begun=False)

    def follow(self, id: str) -> AsyncStream:
        """Do as `wait`, with the execution's events from its first."""
        return AsyncStream(self._link, id, lambda: self.wait(id), begun=True)

    async def start(self, code: str = "", *, files: Files | None = None, **options: Unpack[Options]) -> AsyncProcess:
        """Start a program with open input, and return once it is running. A denial is raised as `Refused`."""
        if not options.get("concurrent"):
            options["stdin_open"] = True
        submitted = await self.submit(code, files=files, **options)
        return await self.attach(submitted.id)._started(submitted)

    def attach(self, id: str) -> AsyncProcess:
        """Return a handle on an execution that is running or has ended. Its events come from the first."""
        return AsyncProcess(self, id)

    async def submit(self, code: str = "", *, files: Files | None = None, **options: Unpack[Options]) -> Result:
        """Return as soon as the request is on disk, as `accepted`, or with a final result if it has one already."""
        return await self._with_displays(await self._link.result("submit", await self._request(code, files, options)))

    async def get(self, id: str) -> Result:
        """Return the result so far."""
        return await self._with_displays(await self._link.result("get", {"id": id}))

    async def wait(self, id: str) -> Result:
        """Return the final result, or `not_found`."""
        while (result := await self._link.result("get", {"id": id, "wait": POLL})).pending:
            pass
        return await self._with_displays(result)

    async def cancel(self, id: str) -> Result:
        """Stop an execution, and return the result so far. A session outlives its canceled turn."""
        return await self._with_displays(await self._link.result("cancel", {"id": id}))

    async def list(self, **filters: Unpack[Filters]) -> AsyncGenerator[Result, None]:
        """Yield every match, newest first and without its output. `limit` is the size of a page."""
        async for page in self._link.pages("list", filters, ListResponse):
            for result in page.results:
                yield result

    async def upload(self, source: bytes | StrPath | IO[bytes]) -> str:
        """Store bytes, the file at a path or an open file, and return the name to give as a file's `object`."""
        return await _files.upload(self._link, source)

    async def download(self, source: Artifact | str, target: StrPath | IO[bytes]) -> None:
        """Write an artifact, or the object of that name, to a path or an open file, and check its digest."""
        if isinstance(target, str | os.PathLike):
            await _files.replace(self._link, source, Path(target))
        else:
            await _files.download(self._link, source, target)

    async def read(self, source: Artifact | str) -> Content:
        """Return the whole of an artifact, or of the object of that name."""
        return await _files.read(self._link, source)

    async def save(self, result: Result, folder: StrPath) -> _Paths:
        """Write a result's artifacts below a folder, but for those that DLP withheld and those under `.git`."""
        return await _files.save(self._link, result.artifacts, Path(folder))

    async def objects(self) -> _Objects:
        """Return the tenant's uploads and large artifacts, by name."""
        pages = self._link.pages("inventory", {}, InventoryResponse)
        return [stored async for page in pages for stored in page.objects]

    async def delete(self, object: str) -> None:
        """Erase an object. That is refused while an unfinished execution names it."""
        await self._link.ask("delete", {"object": object}, DeleteResponse)

    def session(self, name: str | None = None, **defaults: Unpack[Options]) -> AsyncSession:
        """Name a session, or make up a name. It opens with its first turn, and each turn gets the defaults."""
        return AsyncSession(self, name or "py-" + _new_name(), defaults)

    async def resume(self, snapshot: str, /, name: str | None = None, **defaults: Unpack[Options]) -> AsyncSession:
        """Open a new session from a snapshot, which stays for other forks."""
        session = self.session(name, **defaults)
        await session._must(resume=snapshot)
        return session

    async def sessions(self) -> _Sessions:
        """Return the sessions that are not closed."""
        pages = self._link.pages("sessions", {}, SessionsResponse)
        return [session async for page in pages for session in page.sessions]

    async def snapshots(self, session: str = "") -> _Snapshots:
        """Return the snapshots of one session, or of all."""
        pages = self._link.pages("snapshots", {"session": session}, SnapshotsResponse)
        return [snapshot async for page in pages for snapshot in page.snapshots]

    async def discard(self, snapshot: str) -> None:
        """Delete a snapshot. Sessions that were opened from it go on."""
        await self._link.ask("discard", {"snapshot": snapshot}, DiscardResponse)

    async def volumes(self, name: str = "") -> _Volumes:
        """Return the tenant's volumes, or the one with a name. The option `volumes` attaches them, and a writer creates one."""
        pages = self._link.pages("volumes", {"volume": name}, VolumesResponse)
        return [volume async for page in pages for volume in page.volumes]

    async def delete_volume(self, name: str) -> None:
        """Delete a volume and its files. That is refused while it has a writer."""
        await self._link.ask("drop", {"volume": name}, DropResponse)

    async def _close_session(self, name: str) -> None:
        try:
            await self._link.ask("close", {"session": name}, CloseResponse)
        except Refused as refusal:
            if refusal.status != "not_found":
                raise

    async def _request(self, code: str, files: Files | None, options: Options) -> dict[str, Any]:
        request: dict[str, Any] = {**options, "id": options.get("id") or _new_name()}
        if code:
            request |= {"code": code, "language": options.get("language") or "python"}
        if files:
            request["files"] = await _files.attach(self._link, files)
        return request

    async def _with_displays(self, result: Result) -> Result:
        """Fetch the forms that were too large for the reply, so that a chart is there whatever its size."""
        for display in result.displays:
            for media_type, name in display.objects.items():
                try:
                    content = await self.read(name)
                except Error as error:  # The result matters more than a form that has expired.
                    display.withheld[media_type] = str(error)
                    continue
                form = content if is_text(media_type) else base64.b64encode(content)
                display.data[media_type] = form.decode(errors="replace")
        return result


def _new_name() -> str:
    return secrets.token_hex(13)
