"""Live output: each event once and in order, with flat memory."""

import asyncio
import codecs
import collections
import dataclasses
import json
from collections.abc import AsyncGenerator, Awaitable, Callable

from nats.aio.msg import Msg

from ._errors import Error, Refused
from ._link import Link, is_name
from .messages import Event, ReplayResponse, Result

BACKLOG = 64
"""Live events kept for a slow reader, who then catches up by replay."""


class AsyncStream:
    """An execution's events. Nothing is sent until it is iterated; leaving the loop does not cancel the execution."""

    def __init__(self, link: Link, id: str, wait: Callable[[], Awaitable[Result]], *, begun: bool) -> None:
        self.id = id
        self._link = link
        self._wait = wait
        self._begun = begun
        self._next = 1
        self._result: Result | None = None
        self._decoders: dict[tuple[int, str], codecs.IncrementalDecoder] = {}

    @property
    def result(self) -> Result:
        """The result, once the events have been read to their end."""
        if self._result is None:
            raise Error("the stream has no result yet: iterate it to its end")
        return self._result

    async def __aiter__(self) -> AsyncGenerator[Event, None]:
        if not is_name(self.id):  # It cannot be in a subject, and the server will say why.
            self._result = await self._wait()
            return
        live: collections.deque[bytes] = collections.deque(maxlen=BACKLOG)
        news = asyncio.Event()

        async def receive(msg: Msg) -> None:
            live.append(msg.data)
            news.set()

        conn = await self._link.open()
        subscription = await conn.subscribe(self._link.subject(f"events.{self.id}"), cb=receive)
        ended = asyncio.ensure_future(self._wait())
        ended.add_done_callback(lambda _: news.set())
        try:
            behind, self._begun = self._begun, True
            while not ended.done():
                if behind:
                    async for event in self._replay():
                        yield event
                    behind = False
                elif live:
                    event = Event.from_json(json.loads(live.popleft()))
                    behind = event.seq > self._next
                    if event.seq == self._next:
                        yield self._deliver(event)
                else:
                    news.clear()
                    await news.wait()
            result = ended.result()
            if result.accepted_at:
                async for event in self._replay():
                    yield event
            self._result = result
        finally:
            ended.cancel()
            if not conn.is_closed:
                await subscription.unsubscribe()

    async def _replay(self) -> AsyncGenerator[Event, None]:
        while True:
            try:
                page = await self._link.ask("replay", {"id": self.id, "from": self._next}, ReplayResponse)
            except Refused as refusal:
                if refusal.status in ("not_found", "invalid"):  # Its result says so.
                    return
                raise
            for event in page.events:
                yield self._deliver(event)
            if page.done or not page.events:
                return

    def _deliver(self, event: Event) -> Event:
        self._next = event.seq + 1
        decoder = self._decoders.setdefault((event.attempt, event.stream), codecs.getincrementaldecoder("utf-8")("replace"))
        return dataclasses.replace(event, text=decoder.decode(event.data))
