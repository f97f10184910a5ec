import asyncio
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import nats
import pytest
from harness import TOKEN, Server, eventually

import sluice
from sluice import _async, _stream


def test_a_result_has_python_types(client: sluice.Client) -> None:
    result = client.run("import sys; print(input(), sys.argv[1])", stdin="é", args=["☃"], timeout=timedelta(minutes=2))
    assert (result.ok, result.stdout, result.exit_code) == (True, "é ☃\n", 0)
    assert result.grant.timeout == timedelta(minutes=2)
    assert abs(datetime.now(UTC) - result.finished_at) < timedelta(minutes=10)
    assert result.for_model() == "status: succeeded\n[stdout]\né ☃"


def test_a_command_and_another_language(client: sluice.Client) -> None:
    assert client.run(command=["cat"], stdin_base64=b"a\xffb").stdout == "a\ufffdb"
    failed = client.run("echo no >&2; exit 3", language="bash")
    assert failed.for_model() == "status: failed (exit code 3)\n[stderr]\nno"


@pytest.mark.parametrize(
    ("code", "options", "status", "words"),
    [
        ("print(1)", {"timeout": "2h"}, "denied", "the ceiling is 3600"),
        ("print(", {}, "denied", "main.py"),
        ("print(1)", {"timout": 1}, "invalid", 'did you mean "timeout"'),
        ("print(1)", {"stdin": "x" * (9 << 20)}, "invalid", "send large data as files"),
        ("print('\ud83d')", {"id": "a b"}, "invalid", "id"),
    ],
    ids=["ceiling", "syntax", "misspelt", "too-large", "bad-id"],
)
def test_a_refusal_is_a_result_for_the_model(client: sluice.Client, code: str, options: dict, status: str, words: str) -> None:
    stream = client.stream(code, **options)
    assert [event for event in stream if event.data] == []
    for result in (client.run(code, **options), stream.result):
        assert (result.ok, result.status) == (False, status)
        assert result.for_model().startswith(f"status: {status}\nreason: ")
        assert words in result.for_model()


def test_the_model_is_told_of_masks_and_cuts(client: sluice.Client) -> None:
    result = client.run("print(input()); print('x' * 1000); print('end')", stdin=TOKEN)
    assert result.redactions[0].class_ == "github-pat"
    text = result.for_model(limit=100)
    assert "on the way out (github-pat)" in text
    assert "[stdout]\n[REDACTED:github-pat]\nxxx" in text
    assert "[... 927 characters left out ...]" in text
    assert text.endswith("x\nend")


def test_a_stream_is_live_and_can_be_canceled(client: sluice.Client) -> None:
    stream = client.stream("import time; print('up'); time.sleep(600)", timeout="10m")
    seen = []
    for event in stream:
        seen.append(event.type)
        if event.text.endswith("\n"):
            assert client.get(stream.id).status == "running"
            client.cancel(stream.id)
    assert (seen[-1], stream.result.status) == ("end", "canceled")


def test_a_slow_reader_gets_every_byte_once(client: sluice.Client, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(_stream, "BACKLOG", 2)
    stream = client.stream("for i in range(100_000): print(i, 'é☃')")
    events = iter(stream)
    first = next(events)
    client.wait(stream.id)
    expected = "".join(f"{i} é☃\n" for i in range(100_000))
    assert first.text + "".join(event.text for event in events) == expected
    assert stream.result.truncated
    assert b"".join(event.data for event in client.follow(stream.id)) == expected.encode()


def test_a_run_that_outlasts_a_call_runs_once(client: sluice.Client, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(_async, "POLL", 0.1)
    result = client.run("import time; time.sleep(0.5); print('once')", user="slow")
    assert result.stdout == "once\n"
    assert [found.id for found in client.list(user="slow")] == [result.id]


def test_submit_wait_and_list(client: sluice.Client) -> None:
    began = datetime.now() - timedelta(seconds=1)
    ids = [client.submit(f"echo {i}", language="bash", labels={"batch": "a"}).id for i in range(3)]
    assert [client.wait(id).stdout for id in ids] == ["0\n", "1\n", "2\n"]
    assert [result.id for result in client.list(labels={"batch": "a"}, since=began, limit=2)] == ids[::-1]
    assert client.wait("nothing").status == "not_found"
    with pytest.raises(sluice.Refused, match="invalid: limit is 501"):
        next(client.list(limit=501))


def test_a_held_run_returns_and_can_be_waited_for(client: sluice.Client, server: Server) -> None:
    held = client.run("print('approved')", labels={"review": "yes"})
    assert held.pending
    assert held.for_model() == "status: held\nreason: it is marked for review"
    server.operate("approve", held.id)
    assert client.wait(held.id).stdout == "approved\n"


def test_threads_share_a_client_and_closing_wakes_them(server: Server) -> None:
    with ThreadPoolExecutor() as threads:
        with sluice.Client(server.address) as client:
            assert list(threads.map(lambda i: client.run(command=["echo", i]).stdout, "abc")) == ["a\n", "b\n", "c\n"]
            waiting = threads.submit(client.run, "print(1)", id="parked", labels={"review": "yes"})
            waiting = threads.submit(client.wait, waiting.result().id)
            eventually(waiting.running)
            time.sleep(0.1)
        with pytest.raises(sluice.Unavailable, match="closed"):
            waiting.result(timeout=60)


def test_asyncio_on_a_connection_of_ones_own(server: Server) -> None:
    async def main() -> None:
        conn = await nats.connect(server.address)
        async with sluice.AsyncClient(conn) as client:
            results = await asyncio.gather(*(client.run(f"print({i} * 2)") for i in range(3)))
            assert [result.stdout for result in results] == ["0\n", "2\n", "4\n"]
            assert "".join([event.text async for event in client.stream("print('live')")]) == "live\n"
        assert conn.is_connected
        await conn.close()
        with sluice.Client(server.address) as blocking:  # As in a notebook, whose loop is running.
            assert blocking.run("print(1)").ok

    asyncio.run(main())
