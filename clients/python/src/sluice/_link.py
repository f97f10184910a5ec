"""Calls to one tenant's subjects, which ride out a restart of the server."""

import asyncio
import contextlib
import json
import re
import time
from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping
from typing import Any, TypeVar

import nats.errors
from nats.aio.client import Client as NATS

from ._errors import Error, Refused, Unavailable
from ._wire import Message, encode
from .messages import Result

POLL = 15.0
"""Seconds that one call waits for a result, in case the replica that it reached has died."""
ABSENCE = 30.0
"""Seconds for which the service may be gone before a call fails."""
PAUSE = 0.2

M = TypeVar("M", bound=Message)


def is_name(text: object) -> bool:
    """Report whether text can be one token of a subject."""
    return isinstance(text, str) and re.fullmatch(r"[A-Za-z0-9_-]{1,128}", text) is not None


class Lost(Unavailable):
    """One call got no answer, and another may."""


class Link:
    def __init__(self, dial: Callable[[], Awaitable[NATS]], tenant: str) -> None:
        self.tenant = tenant
        self._dial = dial
        self._dialing = asyncio.Lock()
        self._conn: NATS | None = None
        self._answered = False

    async def open(self) -> NATS:
        """Return the connection, making it at first use."""
        async with self._dialing:
            self._conn = self._conn or await self._dial()
        _check_open(self._conn)
        return self._conn

    async def close(self) -> None:
        if self._conn:
            with contextlib.suppress(OSError):  # It flushes, though the server may have gone.
                await self._conn.close()

    def subject(self, operation: str) -> str:
        return f"sluice.v1.{self.tenant}.{operation}"

    async def result(self, operation: str, body: Mapping[str, Any]) -> Result:
        """Make a call that is answered with a result."""
        return Result.from_json(await self.call(operation, body, POLL + 5))

    async def ask(self, operation: str, body: Mapping[str, Any], reply: type[M]) -> M:
        """Make any other call, and raise its refusal."""
        raw = await self.call(operation, body, 120)
        if raw.get("reasons"):
            refusal = Result.from_json(raw)  # A refusal's fields are those of a result.
            raise Refused(refusal.status, refusal.reasons, refusal.retry_after or None)
        return reply.from_json(raw)

    async def control(self, operation: str, body: Mapping[str, Any]) -> None:
        """Make a call that must not reach a program twice. It is sent again only if the server says that it did not."""
        while (raw := await self._exchange(operation, body, 120)).get("reasons"):
            if raw["reasons"][0].get("rule") not in ("input-full", "not-running"):
                refusal = Result.from_json(raw)
                raise Refused(refusal.status, refusal.reasons, refusal.retry_after or None)

    async def pages(self, operation: str, body: Mapping[str, Any], reply: type[M]) -> AsyncGenerator[M, None]:
        while True:
            page = await self.ask(operation, body, reply)
            yield page
            if not page.raw.get("cursor"):
                return
            body = {**body, "cursor": page.raw["cursor"]}

    async def call(self, operation: str, body: Mapping[str, Any], wait: float) -> dict[str, Any]:
        """Send a call until it is answered. It must be one that is harmless to send twice."""
        give_up = None
        while True:
            try:
                return await self.once(operation, body, wait)
            except Lost as lost:
                give_up = give_up or time.monotonic() + ABSENCE
                if time.monotonic() > give_up:
                    pending = f"; execution {body['id']} may still finish" if "id" in body else ""
                    raise Unavailable(f"Sluice has stopped answering: {lost}{pending}") from None
            await asyncio.sleep(PAUSE)

    async def once(self, operation: str, body: Mapping[str, Any], wait: float) -> dict[str, Any]:
        raw = await self._exchange(operation, body, wait)
        # An execution's own result has a time of acceptance. A fault in serving the call has none.
        if raw.get("status") == "error" and not raw.get("accepted_at"):
            raise Lost("; ".join(reason["message"] for reason in raw.get("reasons", ())))
        return raw

    async def _exchange(self, operation: str, body: Mapping[str, Any], wait: float) -> dict[str, Any]:
        conn, payload = await self.open(), encode(body)
        if len(payload) > conn.max_payload:  # Answered as the server would, had NATS carried it.
            message = f"the request is {len(payload)} bytes, and NATS takes {conn.max_payload}: send large data as files"
            reason = {"stage": "admission", "rule": "invalid", "message": message}
            return {"id": body.get("id"), "status": "invalid", "exit_code": -1, "reasons": [reason]}
        subject = self.subject(operation)
        try:
            raw: dict[str, Any] = json.loads(await self._request(conn, subject, payload, wait))
        except nats.errors.NoRespondersError:
            if self._answered or conn.stats["reconnects"]:
                raise Lost("NATS is up, and Sluice is not") from None
            raise Unavailable(f"NATS is up, but no Sluice answers on {subject}: check the server and the tenant") from None
        except (OSError, nats.errors.Error) as error:
            raise Lost(str(error)) from error
        self._answered = True
        return raw

    async def _request(self, conn: NATS, subject: str, payload: bytes, wait: float) -> bytes:
        """Wait for a reply, but no longer than it can still come. NATS itself would wait out the time."""
        reconnects = conn.stats["reconnects"]
        _check_unbroken(conn, reconnects)
        reply = asyncio.ensure_future(conn.request(subject, payload, wait))
        try:
            while not (await asyncio.wait([reply], timeout=PAUSE))[0]:
                _check_unbroken(conn, reconnects)
                refusal = str(conn.last_error).lower()
                if "permissions violation" in refusal and f'"{subject.lower()}"' in refusal:
                    raise Error(f"this login is not a client of tenant {self.tenant!r}: give tenant=NAME, or set SLUICE_TENANT")
            return reply.result().data
        finally:
            reply.cancel()


def _check_open(conn: NATS) -> None:
    if conn.is_closed:
        raise Unavailable("the connection is closed" + (f": {conn.last_error}" if conn.last_error else ""))


def _check_unbroken(conn: NATS, reconnects: int) -> None:
    _check_open(conn)
    if not conn.is_connected or conn.stats["reconnects"] != reconnects:
        raise Lost("the connection to NATS was lost")
