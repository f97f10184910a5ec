from pathlib import Path

import pytest
from harness import TOKEN

import sluice


def test_a_sessions_file_system(client: sluice.Client, tmp_path: Path) -> None:
    with client.session(memory_mb=300) as session:
        assert session.fs.list() == []
        assert [info.memory_mb for info in client.sessions() if info.name == session.name] == [300]
        with session.fs.watch(recursive=True) as watcher:
            assert session.fs.mkdir("src")
            change = next(iter(watcher))
            assert (change.type, change.path) == ("create", "src")

        session.fs.write("src/app.py", f"token = '{TOKEN}'\r\nport = 80\r\n", mode=0o750)
        assert session.fs.edit("src/app.py", "80", "8080").replaced == 1
        with pytest.warns(sluice.FileWarning, match="masked"):
            text = session.fs.read("src/app.py")
        assert (text, text.masked) == (b"token = '[REDACTED:github-pat]'\r\nport = 8080\r\n", ["github-pat"])
        assert session.fs.move("src/app.py", "/tmp/app.py").mode == 0o750
        assert session.run("exec(open('/tmp/app.py').read()); len(token)").value == str(len(TOKEN))

        large = b"a line of text\n" * 50_000
        session.fs.write("large", large)
        session.fs.download("large", tmp_path / "large")
        assert (tmp_path / "large").read_bytes() == large
        assert session.fs.read("large", offset=2, length=4) == b"line"

        session.fs.remove("large")
        assert not session.fs.exists("large")
        with pytest.raises(FileNotFoundError, match="cannot read large"):
            session.fs.read("large")
        with pytest.raises(sluice.Refused) as refusal:
            session.fs.edit("/tmp/app.py", "absent", "")
        assert refusal.value.reasons[0].rule == "no-match"
