import pytest
from harness import Server

import sluice


def test_an_api_key_names_the_caller_until_it_is_revoked(server: Server) -> None:
    key = server.operate("key", "create", "--caller", "tests")
    with sluice.Client(server.address, api_key=key) as client:
        assert client.run(command=["true"]).caller == "key:tests"
    server.operate("key", "revoke", key)
    with pytest.raises(sluice.Error, match="refused the API key"):
        sluice.Client(server.address, api_key=key).get("any")
