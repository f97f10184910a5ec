import filecmp
import io
import random
import tracemalloc
from pathlib import Path

import pytest

import sluice


def test_files_go_in_and_come_back(client: sluice.Client, tmp_path: Path) -> None:
    project = tmp_path / "project"
    (project / ".git").mkdir(parents=True)
    (project / ".git" / "config").write_text("")
    (project / "tool").write_text("#!/bin/sh\ncat 'a b.txt' raw empty > out/all; ls -A project\n")
    (project / "tool").chmod(0o755)
    (project / "link").symlink_to(project / "tool")
    files = {"a b.txt": "é\r\n", "raw": b"\x00\xff", "empty": "", "project": project}
    result = client.run("mkdir out; project/tool; cp project/tool out", language="bash", files=files, artifacts=["out/*"])
    assert result.stdout == "tool\n", result.for_model()
    assert client.read(result.artifacts[0]) == "é\r\n".encode() + b"\x00\xff"
    assert client.save(result, tmp_path / "back") == [tmp_path / "back/out/all", tmp_path / "back/out/tool"]
    assert (tmp_path / "back/out/tool").stat().st_mode & 0o100


def test_objects_are_listed_and_deleted(client: sluice.Client) -> None:
    name = client.upload(b"content")
    assert [(stored.size, stored.complete) for stored in client.objects() if stored.name == name] == [(7, True)]
    client.delete(name)
    assert name not in [stored.name for stored in client.objects()]
    with pytest.raises(sluice.Refused, match="not_found") as refused:
        client.delete(name)
    assert refused.value.retry_after is None


def test_a_large_file_takes_flat_memory(client: sluice.Client, tmp_path: Path) -> None:
    size = 24 << 20
    (tmp_path / "in").write_bytes(random.Random(1).randbytes(size))
    tracemalloc.start()
    try:
        result = client.run(command=["cp", "in", "out"], files={"in": tmp_path / "in"}, artifacts=["out"], timeout="5m")
        client.download(result.artifacts[0], tmp_path / "out")
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert filecmp.cmp(tmp_path / "in", tmp_path / "out", shallow=False)
    assert peak < size / 2


@pytest.mark.parametrize("size", [0, 512 << 10, (512 << 10) + 1])
def test_objects_at_the_edges_of_a_chunk(client: sluice.Client, size: int) -> None:
    assert client.read(client.upload(b"x" * size)) == b"x" * size


def test_a_short_read_is_not_the_end(client: sluice.Client) -> None:
    class Pipe(io.BytesIO):
        def read(self, _: int | None = None) -> bytes:
            return super().read(3)

    assert client.read(client.upload(Pipe(b"a few words"))) == b"a few words"


def test_a_failed_download_leaves_the_old_file(client: sluice.Client, tmp_path: Path) -> None:
    (tmp_path / "kept").write_text("old")
    with pytest.raises(sluice.Refused, match="not_found"):
        client.download("nothing", tmp_path / "kept")
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("kept", "old")]


def artifacts(*paths: str) -> sluice.Result:
    return sluice.Result.from_json({"artifacts": [{"path": path, "base64": "eA=="} for path in paths]})


def test_saving_stays_in_its_folder(client: sluice.Client, tmp_path: Path) -> None:
    folder = tmp_path / "folder"
    folder.mkdir()
    (folder / "link").symlink_to(tmp_path)
    for path in ("../x", str(tmp_path / "x"), "link/x", ".."):
        with pytest.raises(sluice.Error, match="outside"):
            client.save(artifacts(path), folder)
    assert client.save(artifacts(".GIT/hooks/x", "a", "a"), folder) == [folder / "a", folder / "a.2"]
    assert list(tmp_path.iterdir()) == [folder]
