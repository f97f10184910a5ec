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
from ._session import AsyncSession
from ._stream import AsyncStream
from ._sync import Client, Session, Stream
from .messages import Event, Options, Result

__all__ = [
    "AsyncClient",
    "AsyncSession",
    "AsyncStream",
    "Client",
    "Content",
    "Error",
    "Event",
    "FileWarning",
    "Files",
    "Options",
    "Refused",
    "Result",
    "Session",
    "Stream",
    "Unavailable",
    "messages",
]
