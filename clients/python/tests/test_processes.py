import asyncio
import signal

import pytest
from harness import Server

import sluice


def test_a_prompt_is_answered_beside_other_turns(client: sluice.Client) -> None:
    with client.session() as session:
        asks = session.start('echo "name?"; read name; echo "hello $name."; cat', language="bash", stdin_open=True)
        assert asks.pid > 0
        assert asks.read_until("name?\n") == "name?\n"
        assert session.run("6 * 7").value == "42"
        assert [(p.id, p.pid, p.stdin_open, p.terminal) for p in session.processes()] == [(asks.id, asks.pid, True, None)]
        with pytest.raises(TimeoutError):
            asks.read_until("hello", timeout=0.01)

        again = client.attach(asks.id)
        again.input(b"you\n")
        assert again.read_until("hello") == "name?\nhello"
        assert again.read_until("\n") == " you.\n"
        again.close_input()
        assert "".join(event.text for event in asks) == "hello you.\n"
        assert asks.wait().ok
        with pytest.raises(EOFError, match="succeeded before it printed 'more'"):
            again.read_until("more")
        with pytest.raises(sluice.Refused, match="has ended"):
            asks.input("late")


def test_a_named_shell_is_a_default_for_bash_alone(client: sluice.Client) -> None:
    with client.session(shell="main", cwd="/tmp") as session:
        session.write({"a.txt": "a"})
        assert session.run("x=$PWD", language="bash").ok
        assert session.run("echo $x", language="bash").stdout == "/tmp\n"
        assert session.run(command=["pwd"]).stdout == "/tmp\n"
        session.restart(shell="main")
        assert session.run("echo $x", language="bash").stdout == "\n"


def test_what_does_not_start_says_why(client: sluice.Client) -> None:
    with client.session() as session:
        with pytest.raises(sluice.Refused, match="denied"):
            session.start("1", timeout="9999h")
        missing = session.start(command=["no-such-program"])
        assert missing.read_until("not found") == "no-such-program: command not found"
        assert missing.wait().exit_code == 127


def test_a_terminal_with_asyncio(server: Server) -> None:
    async def main() -> None:
        async with sluice.AsyncClient(server.address) as client, client.session() as session:
            code = "while read; do stty size; done"
            async with await session.start(code, language="bash", terminal={"rows": 10, "cols": 40}) as terminal:
                await terminal.resize(rows=20, cols=50)
                await terminal.input("\r")
                await terminal.read_until("20 50\r\n")
                assert [p.terminal for p in await session.processes()] == [{"rows": 20, "cols": 50}]
            assert (await terminal.wait()).status == "canceled"

            alone = await client.start(command=["cat"])
            await alone.signal(signal.SIGTERM)
            assert (await alone.wait()).exit_code == 128 + signal.SIGTERM

    asyncio.run(main())
