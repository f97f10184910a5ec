import socket
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import quote

import pytest
from harness import Server, eventually
from nats.aio.transport import TcpTransport

import sluice
from sluice import _link

PASSWORD = "p@ss:w/rd,1"


@pytest.fixture(scope="module")
def guarded(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Server]:
    folder = tmp_path_factory.mktemp("guarded")
    (folder / "password").write_text(PASSWORD)
    server = Server(folder, "tenants: {acme: {users: [{name: ada, password_file: password}]}}")
    yield server
    server.stop()


def url(server: Server) -> str:
    return f"nats://ada:{quote(PASSWORD, safe='')}@{server.address}"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_settings_come_from_the_environment(
    guarded: Server, tmp_path: Path, monkeypatch: pytest.MonkeyPatch, encoding: str
) -> None:
    (tmp_path / "login").write_text(f"ada:{PASSWORD}\r\n", encoding)
    monkeypatch.setenv("SLUICE_SERVER", guarded.address)
    monkeypatch.setenv("SLUICE_CREDENTIALS", str(tmp_path / "login"))
    monkeypatch.setenv("SLUICE_TENANT", "acme")
    with sluice.Client() as client:
        assert client.run(command=["true"]).caller == "ada"


def test_mistakes_are_named(guarded: Server) -> None:
    with pytest.raises(sluice.Error, match="refused the login") as refused, sluice.Client(f"ada:guess@{guarded.address}"):
        pass
    assert "guess" not in str(refused.value)
    with sluice.Client(url(guarded)) as client, pytest.raises(sluice.Error, match="not a client of tenant 'default'"):
        client.run("print(1)")
    with pytest.raises(ValueError, match="letters, digits"):
        sluice.Client(guarded.address, tenant="a.>")
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{silent.getsockname()[1]}"
        with pytest.raises(sluice.Unavailable, match="is `sluice serve` running"), sluice.Client(address):
            pass


def test_a_refusal_is_named_when_a_reset_overtakes_it(guarded: Server, monkeypatch: pytest.MonkeyPatch) -> None:
    write = TcpTransport.write

    def reset_at_ping(transport: TcpTransport, payload: bytes) -> None:
        if payload == b"PING\r\n":
            raise ConnectionResetError
        write(transport, payload)

    monkeypatch.setattr(TcpTransport, "write", reset_at_ping)
    with pytest.raises(sluice.Error, match="refused the login"), sluice.Client(f"ada:guess@{guarded.address}"):
        pass


def test_tls_is_never_given_up(guarded: Server) -> None:
    with pytest.raises(sluice.Error, match="offers no TLS"), sluice.Client(url(guarded).replace("nats:", "tls:"), tenant="acme"):
        pass


# It leaves the server stopped, so it comes last.
def test_a_restart_is_ridden_out(guarded: Server, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(_link, "ABSENCE", 180)
    with sluice.Client(url(guarded), tenant="acme") as client, ThreadPoolExecutor() as threads:
        lost = client.stream("import time; print('up'); time.sleep(600)", timeout="10m")
        printed = threads.submit(lambda: "".join(event.text for event in lost))
        eventually(lambda: client.get(lost.id).stdout)
        guarded.stop(crash=True)
        late = threads.submit(client.run, "print('after')")
        guarded.start()
        assert late.result().stdout == "after\n"
        assert (printed.result(), lost.result.status) == ("up\n", "interrupted")

        guarded.stop()
        monkeypatch.setattr(_link, "ABSENCE", 0.3)
        with pytest.raises(sluice.Unavailable, match="execution x may still finish"):
            client.get("x")
