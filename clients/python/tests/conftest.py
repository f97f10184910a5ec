import os
from collections.abc import Iterator

import pytest
from harness import Server

import sluice

for variable in ("SLUICE_SERVER", "SLUICE_TENANT", "SLUICE_CREDENTIALS", "SLUICE_CA", "SLUICE_API_KEY"):
    os.environ.pop(variable, None)


@pytest.fixture(scope="session")
def server(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Server]:
    server = Server(tmp_path_factory.mktemp("server"))
    yield server
    server.stop()


@pytest.fixture
def client(server: Server) -> Iterator[sluice.Client]:
    with sluice.Client(server.address) as client:
        yield client
