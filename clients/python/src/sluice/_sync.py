"""The blocking client: the asyncio one, on an event loop in a thread of its own."""

import asyncio
import threading
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator
from datetime import timedelta
from pathlib import Path
from typing import IO, Self, TypeVar, Unpack

from ._async import AsyncClient
from ._connect import StrPath
from ._errors import Unavailable
from ._files import Content, Files
from ._fs_sync import FileSystem
from ._session import AsyncSession
from ._stream import AsyncStream
from ._sync_process import Process
from .messages import Artifact, Event, Filters, Options, ProcessInfo, Result, SessionInfo, Snapshot, StoredObject, Volume

T = TypeVar("T")
_Objects = list[StoredObject]
_Paths = list[Path]
_Sessions = list[SessionInfo]
_Snapshots = list[Snapshot]
_Volumes = list[Volume]


class _Loop:
    """An event loop that keeps answering NATS's pings between calls, and leaves the caller's own loop alone."""

    def __init__(self) -> None:
        self._loop = asyncio.new_event_loop()
        self._stopping = asyncio.Event()
        self._lock = threading.Lock()
        self.stopped = False
        self._thread = threading.Thread(target=self._serve, name="sluice", daemon=True)
        self._thread.start()

    def _serve(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:  # Leaving it cancels what is left.
            runner.run(self._stopping.wait())

    def call(self, work: Callable[[], Awaitable[T]]) -> T:
        async def do() -> T:
            try:
                return await work()
            except asyncio.CancelledError:
                if self.stopped:
                    raise Unavailable("the client is closed") from None
                raise

        with self._lock:
            if self.stopped:
                raise Unavailable("the client is closed")
            future = asyncio.run_coroutine_threadsafe(do(), self._loop)
        try:
            return future.result()
        finally:
            future.cancel()  # After Ctrl-C.

    def iterate(self, items: AsyncGenerator[T, None]) -> Iterator[T]:
        # A generator that is dropped half-way is closed by the loop.
        while (item := self.call(lambda: anext(items, None))) is not None:
            yield item

    def stop(self) -> None:
        with self._lock:
            if not self.stopped:
                self.stopped = True
                self._loop.call_soon_threadsafe(self._stopping.set)
        self._thread.join()


class Stream:
    """An execution's events. Nothing is sent until it is iterated; leaving the loop does not cancel the execution."""

    def __init__(self, loop: _Loop, stream: AsyncStream) -> None:
        self.id = stream.id
        self._loop = loop
        self._stream = stream

    def __iter__(self) -> Iterator[Event]:
        return self._loop.iterate(self._stream.__aiter__())

    @property
    def result(self) -> Result:
        """The result, once the events have been read to their end."""
        return self._stream.result


class Session:
    """A sandbox that keeps its files, processes and variables from turn to turn. Leaving `with` closes it.

    `run` and `stream` return a denial as a result. The other methods raise it as `Refused`.
    """

    def __init__(self, loop: _Loop, session: AsyncSession) -> None:
        self.name = session.name
        self._loop = loop
        self._session = session
        self.fs = FileSystem(loop, session.fs)
        """Its files, on any path and without waiting for a turn."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Cancel the unfinished turns, end the session and free its name. It need not be open."""
        self._loop.call(self._session.close)

    def run(self, code: str = "", *, files: Files | None = None, **options: Unpack[Options]) -> Result:
        """Take a turn."""
        return self._loop.call(lambda: self._session.run(code, files=files, **options))

    def stream(self, code: str = "", *, files: Files | None = None, **options: Unpack[Options]) -> Stream:
        """Take a turn, with live output."""
        return Stream(self._loop, self._session.stream(code, files=files, **options))

    def start(self, code: str = "", *, files: Files | None = None, **options: Unpack[Options]) -> Process:
        """Start a concurrent turn, and return once it is running. For input, give `stdin_open` or a `terminal`."""
        return Process(self._loop, self._loop.call(lambda: self._session.start(code, files=files, **options)))

    def processes(self) -> list[ProcessInfo]:
        """Return the turns that are running, oldest first. The client's `attach` takes their ids."""
        return self._loop.call(self._session.processes)

    def write(self, files: Files) -> None:
        """Put files in the working directory. Values that were masked when a file was read are put back."""
        self._loop.call(lambda: self._session.write(files))

    def read(self, path: str) -> Content:
        """Return one file of the working directory, as DLP releases it."""
        return self._loop.call(lambda: self._session.read(path))

    def save(self, pattern: str, folder: StrPath) -> list[Path]:
        """Copy the files that match a glob, such as "out/**", to a folder here, as `Client.save` does."""
        return self._loop.call(lambda: self._session.save(pattern, folder))

    def snapshot(self, name: str) -> None:
        """Save the session under a name, to resume or fork."""
        self._loop.call(lambda: self._session.snapshot(name))

    def restart(self, *, kernel: str = "", language: str = "", shell: str = "") -> None:
        """Start a kernel, or the shell of that name, afresh. Its variables are gone, and files stay."""
        self._loop.call(lambda: self._session.restart(kernel=kernel, language=language, shell=shell))

    def extend(self, by: timedelta | float | str) -> None:
        """Keep the session for at least this long from now."""
        self._loop.call(lambda: self._session.extend(by))

    def set_deadline(self, after: timedelta | float | str, action: str = "expire") -> None:
        """Stop the session this long from now: "expire", "close", "pause" or "pause-files". With 0 and "pause" it pauses now."""
        self._loop.call(lambda: self._session.set_deadline(after, action))


class Client:
    """A client of one tenant. It connects on first use, and any number of threads may share it."""

    def __init__(
        self,
        server: str | None = None,
        *,
        tenant: str | None = None,
        credentials: StrPath | None = None,
        ca: StrPath | None = None,
        api_key: str | None = None,
    ) -> None:
        """Take what is not given from SLUICE_SERVER, SLUICE_TENANT, SLUICE_CREDENTIALS, SLUICE_CA and SLUICE_API_KEY."""
        self._client = AsyncClient(server, tenant=tenant, credentials=credentials, ca=ca, api_key=api_key)
        self.tenant = self._client.tenant
        self._loop = _Loop()

    def __enter__(self) -> Self:
        try:
            self._loop.call(self._client.__aenter__)
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Disconnect. Executions and sessions go on."""
        if not self._loop.stopped:
            self._loop.call(self._client.close)
            self._loop.stop()

    def run(self, code: str = "", *, files: Files | None = None, **options: Unpack[Options]) -> Result:
        """Return the final result, or one that is `held` for approval. The code never runs twice.

        The language is Python unless you name another. Ctrl-C does not cancel the execution.
        """
        return self._loop.call(lambda: self._client.run(code, files=files, **options))

    def stream(self, code: str = "", *, files: Files | None = None, **options: Unpack[Options]) -> Stream:
        """Do as `run`, with live output. The stream's `result` is there once it ends."""
        return Stream(self._loop, self._client.stream(code, files=files, **options))

    def follow(self, id: str) -> Stream:
        """Do as `wait`, with the execution's events from its first."""
        return Stream(self._loop, self._client.follow(id))

    def start(self, code: str = "", *, files: Files | None = None, **options: Unpack[Options]) -> Process:
        """Start a program with open input, and return once it is running. A denial is raised as `Refused`."""
        return Process(self._loop, self._loop.call(lambda: self._client.start(code, files=files, **options)))

    def attach(self, id: str) -> Process:
        """Return a handle on an execution that is running or has ended. Its events come from the first."""
        return Process(self._loop, self._client.attach(id))

    def submit(self, code: str = "", *, files: Files | None = None, **options: Unpack[Options]) -> Result:
        """Return as soon as the request is on disk, as `accepted`, or with a final result if it has one already."""
        return self._loop.call(lambda: self._client.submit(code, files=files, **options))

    def get(self, id: str) -> Result:
        """Return the result so far."""
        return self._loop.call(lambda: self._client.get(id))

    def wait(self, id: str) -> Result:
        """Return the final result, or `not_found`."""
        return self._loop.call(lambda: self._client.wait(id))

    def cancel(self, id: str) -> Result:
        """Stop an execution, and return the result so far. A session outlives its canceled turn."""
        return self._loop.call(lambda: self._client.cancel(id))

    def list(self, **filters: Unpack[Filters]) -> Iterator[Result]:
        """Yield every match, newest first and without its output. `limit` is the size of a page."""
        return self._loop.iterate(self._client.list(**filters))

    def upload(self, source: bytes | StrPath | IO[bytes]) -> str:
        """Store bytes, the file at a path or an open file, and return the name to give as a file's `object`."""
        return self._loop.call(lambda: self._client.upload(source))

    def download(self, source: Artifact | str, target: StrPath | IO[bytes]) -> None:
        """Write an artifact, or the object of that name, to a path or an open file, and check its digest."""
        self._loop.call(lambda: self._client.download(source, target))

    def read(self, source: Artifact | str) -> Content:
        """Return the whole of an artifact, or of the object of that name."""
        return self._loop.call(lambda: self._client.read(source))

    def save(self, result: Result, folder: StrPath) -> _Paths:
        """Write a result's artifacts below a folder, but for those that DLP withheld and those under `.git`."""
        return self._loop.call(lambda: self._client.save(result, folder))

    def objects(self) -> _Objects:
        """Return the tenant's uploads and large artifacts, by name."""
        return self._loop.call(self._client.objects)

    def delete(self, object: str) -> None:
        """Erase an object. That is refused while an unfinished execution names it."""
        self._loop.call(lambda: self._client.delete(object))

    def session(self, name: str | None = None, **defaults: Unpack[Options]) -> Session:
        """Name a session, or make up a name. It opens with its first turn, and each turn gets the defaults."""
        return Session(self._loop, self._client.session(name, **defaults))

    def resume(self, snapshot: str, /, name: str | None = None, **defaults: Unpack[Options]) -> Session:
        """Open a new session from a snapshot, which stays for other forks."""
        return Session(self._loop, self._loop.call(lambda: self._client.resume(snapshot, name, **defaults)))

    def sessions(self) -> _Sessions:
        """Return the sessions that are not closed."""
        return self._loop.call(self._client.sessions)

    def snapshots(self, session: str = "") -> _Snapshots:
        """Return the snapshots of one session, or of all."""
        return self._loop.call(lambda: self._client.snapshots(session))

    def discard(self, snapshot: str) -> None:
        """Delete a snapshot. Sessions that were opened from it go on."""
        self._loop.call(lambda: self._client.discard(snapshot))

    def volumes(self, name: str = "") -> _Volumes:
        """Return the tenant's volumes, or the one with a name. The option `volumes` attaches them, and a writer creates one."""
        return self._loop.call(lambda: self._client.volumes(name))

    def delete_volume(self, name: str) -> None:
        """Delete a volume and its files. That is refused while it has a writer."""
        self._loop.call(lambda: self._client.delete_volume(name))
