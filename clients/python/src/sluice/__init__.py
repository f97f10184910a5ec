"""The Python client of Sluice.

    with sluice.Client() as client:
        print(client.run("print(6 * 7)").stdout)

A denial, a timeout and a failed program are results. An `Error` means that Sluice could not be asked.
The types of all fields are in `sluice.messages`.
"""

from . import messages
from ._async import AsyncClient
from ._errors import Error, FileWarning, Refused, Unavailable
from ._files import Content, Files
from ._fs import AsyncFileSystem, AsyncWatcher, NoSuchFile
from ._fs_sync import FileSystem, Watcher
from ._process import AsyncProcess
from ._session import AsyncSession
from ._stream import AsyncStream
from ._sync import Client, Session, Stream
from ._sync_process import Process
from .messages import Event, Options, Result

__all__ = [
    "AsyncClient",
    "AsyncFileSystem",
    "AsyncProcess",
    "AsyncSession",
    "AsyncStream",
    "AsyncWatcher",
    "Client",
    "Content",
    "Error",
    "Event",
    "FileSystem",
    "FileWarning",
    "Files",
    "NoSuchFile",
    "Options",
    "Process",
    "Refused",
    "Result",
    "Session",
    "Stream",
    "Unavailable",
    "Watcher",
    "messages",
]
