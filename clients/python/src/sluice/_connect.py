"""Finding the server and logging in, with the settings that the `sluice` command takes."""

import hashlib
import logging
import os
import ssl
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

import nats.errors
from nats.aio.client import Client as NATS

from ._errors import Error, Unavailable

StrPath = str | os.PathLike[str]

_log = logging.getLogger("sluice")


async def connect(server: str | None, credentials: StrPath | None, ca: StrPath | None, api_key: str | None) -> NATS:
    """Try each server once, so that a mistake shows at once. A connection that was made is then kept up for good."""
    server = server or os.environ.get("SLUICE_SERVER") or "127.0.0.1:4222"
    credentials = credentials or os.environ.get("SLUICE_CREDENTIALS")
    options: dict[str, Any] = {"token": api_key} if api_key else _login(credentials)
    if ca := ca or os.environ.get("SLUICE_CA"):
        options["tls"] = _trust(ca)
    urls = []
    for text in server.split(","):
        url = urlsplit(text.strip() if "://" in text else "nats://" + text.strip())
        # The NATS client does not undo percent escapes, and this keeps the password out of errors.
        if url.username and url.password is not None:
            options |= {"user": unquote(url.username), "password": unquote(url.password)}
        elif url.username:
            options["token"] = unquote(url.username)
        urls.append(f"{url.scheme}://{url.netloc.rpartition('@')[2]}")
    if not options.keys() & {"token", "user", "user_credentials"} and (key := os.environ.get("SLUICE_API_KEY")):
        options["token"] = key
    if token := options.get("token"):  # The tenant's other keys may not hear this inbox.
        options["inbox_prefix"] = "_INBOX_" + hashlib.sha256(f"inbox:{token}".encode()).hexdigest()[:32]

    try:
        return await _open(urls, options)
    except Unavailable as error:
        if not isinstance(error.__cause__, ConnectionResetError | BrokenPipeError):
            raise
    # A server hangs up on a wrong login. If the client's first PING crosses that, the reset takes the
    # reason with it. A verbose client waits for the server's answer before it sends more.
    return await _open(urls, options | {"verbose": True})


async def _open(urls: list[str], options: dict[str, Any]) -> NATS:
    failures: list[Exception] = []
    conn = NATS()

    async def note(error: Exception) -> None:
        _log.debug("NATS: %r", error)
        failures[:] = [error]

    try:
        await conn.connect(urls, name="sluice-python", error_cb=note, max_reconnect_attempts=1, reconnect_time_wait=0, **options)
    except (OSError, nats.errors.Error) as error:
        cause = failures[0] if failures else error
        if "authorization" in str(cause).lower() and "token" in options:
            raise Error(f"{urls[0]} refused the API key: it is wrong, has expired or was revoked") from cause
        if "authorization" in str(cause).lower():
            raise Error(f"{urls[0]} refused the login: give credentials=FILE, or nats://NAME:PASSWORD@HOST") from cause
        if isinstance(cause, nats.errors.SecureConnWantedError):
            raise Error(f"{urls[0]} offers no TLS, so the login was not sent: check the address") from cause
        raise Unavailable(f"cannot reach {urls[0]} (is `sluice serve` running?): {cause!r}") from cause
    conn.options.update(max_reconnect_attempts=-1, reconnect_time_wait=0.25)
    return conn


def _trust(ca: StrPath) -> ssl.SSLContext:
    try:
        return ssl.create_default_context(cafile=ca)
    except OSError as error:
        raise Error(f"cannot read a CA certificate from {ca}: {error}") from error


def _login(credentials: StrPath | None) -> dict[str, Any]:
    if not credentials:
        return {}
    path = Path(credentials)
    if path.is_dir():
        path /= "client.creds" if (path / "client.creds").exists() else "client.login"
    try:
        content = path.read_bytes()
        text = content.decode("utf-16" if content.startswith((b"\xff\xfe", b"\xfe\xff")) else "utf-8-sig")
    except (OSError, UnicodeError) as error:
        raise Error(f"cannot read the credentials in {path}: {error}") from error
    if path.suffix == ".creds":
        return {"user_credentials": str(path)}
    user, colon, password = text.strip().partition(":")
    if not colon or "\n" in password:
        raise Error(f"{path} must hold one line, NAME:PASSWORD, or be a NATS .creds file")
    return {"user": user, "password": password}
