"""The client against proto/, and against a server that is newer than it."""

import inspect
import re
import subprocess
from pathlib import Path

import pytest
from harness import ROOT

import sluice
from sluice._wire import encode

SOURCE = Path(sluice.__file__).parent


def test_the_messages_are_those_of_proto(tmp_path: Path) -> None:
    subprocess.run([ROOT / ".tools/bin/buf", "generate", "--output", tmp_path], cwd=ROOT, check=True)
    generated = tmp_path / SOURCE.relative_to(ROOT) / "messages.py"
    assert (SOURCE / "messages.py").read_text() == generated.read_text(), "run `make generate`"


def test_every_operation_of_the_server_is_used(client: sluice.Client) -> None:
    refusal = client._loop.call(lambda: client._client._link.result("zzzzzzzz", {}))
    operations = set(refusal.reasons[0].message.split("use one of: ")[1].split(", "))
    source = "".join(path.read_text() for path in SOURCE.glob("*.py"))
    operations -= {"fs." + name for name in re.findall(r'_do\("(\w+)"', source)}
    assert set(re.findall(r'link\.(?:ask|control|once|pages|result)\("(\w+)"', source)) == operations


def test_what_a_newer_server_adds_is_passed_over() -> None:
    raw = {
        "id": "a",
        "status": "evaporated",
        "ok": "a field with a method's name",
        "raw": 1,
        "new": {"deep": [1]},
        "grant": {"timeout": "1.5s", "new": 1, "cpus": None},
        "reasons": [{"message": "why", "new": 1}],
        "accepted_at": "2026-01-31T09:00:00.123456789Z",
    }
    result = sluice.Result.from_json(raw)
    assert (result.ok, result.pending, result.raw) == (False, False, raw)
    assert (result.grant.timeout.total_seconds(), result.accepted_at.microsecond) == (1.5, 123456)
    assert result.for_model() == "status: evaporated\nreason: why"


def test_what_json_cannot_hold_is_refused() -> None:
    with pytest.raises(TypeError, match="cannot hold a set"):
        encode({"args": {"a"}})


@pytest.mark.parametrize("name", ["Client", "Process", "FileSystem", "Watcher", "Session"])
def test_blocking_and_asyncio_have_the_same_methods(name: str) -> None:
    def methods(cls: type) -> dict:
        public = [(name, method) for name, method in vars(cls).items() if not name.startswith("_") and callable(method)]
        return {name: [(p.name, p.kind, p.default) for p in inspect.signature(m).parameters.values()] for name, m in public}

    assert methods(getattr(sluice, name)) == methods(getattr(sluice, "Async" + name))
