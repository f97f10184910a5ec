"""What the generated messages can do, beyond holding their fields."""

from __future__ import annotations

import base64
import dataclasses
from typing import TYPE_CHECKING, cast

from ._for_model import describe
from ._wire import Message

if TYPE_CHECKING:
    from .messages import Display, Result


def is_text(media_type: str) -> bool:
    """Report whether a form of a display is sent as it is, and not in base64."""
    return media_type.startswith("text/") or media_type.endswith(("/json", "+json", "/xml", "+xml", "application/javascript"))


@dataclasses.dataclass(frozen=True, kw_only=True)
class EventMethods(Message):
    text: str = ""
    """The data as text. A character that is split between two events comes whole with the second."""


class DisplayMethods(Message):
    def content(self, media_type: str) -> bytes | None:
        """Return the bytes of one form, such as "image/png", or None if it has none or DLP withheld it."""
        data = cast("Display", self).data.get(media_type)
        if data is None:
            return None
        return data.encode() if is_text(media_type) else base64.b64decode(data)


class ResultMethods(Message):
    @property
    def ok(self) -> bool:
        """The program ran and succeeded."""
        return cast("Result", self).status == "succeeded"

    @property
    def pending(self) -> bool:
        """The execution has not ended yet."""
        return cast("Result", self).status in ("accepted", "held", "running")

    @property
    def value(self) -> str | None:
        """The last expression's value as text, after a turn or a `rich` run."""
        return next((display.data.get("text/plain") for display in cast("Result", self).displays if display.main), None)

    @property
    def images(self) -> list[bytes]:
        """Each chart or other image that was displayed, as a PNG."""
        return [png for display in cast("Result", self).displays if (png := display.content("image/png"))]

    def for_model(self, limit: int = 20_000) -> str:
        """Say what happened, in text to hand to a model. Each output is cut in its middle to `limit` characters."""
        return describe(cast("Result", self), limit)
