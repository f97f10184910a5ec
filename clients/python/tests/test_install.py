"""The two ways to install, with no package index: the build tool and nats-py are those of the tests."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from harness import ROOT, Server

PROJECT = ROOT / "clients" / "python"


def pip(command: str, *args: str | Path) -> None:
    subprocess.run(
        [sys.executable, "-m", "pip", command, "-q", "--no-index", "--no-deps", "--no-build-isolation", *args], check=True
    )


def check(source: str | Path, server: Server, target: Path) -> None:
    pip("install", "--target", target, source)
    program = "import sluice; print(sluice.__file__, sluice.Client().run('print(6 * 7)').stdout)"
    env = os.environ | {"PYTHONPATH": str(target), "SLUICE_SERVER": server.address}
    done = subprocess.run([sys.executable, "-c", program], env=env, cwd=target, capture_output=True, text=True, timeout=180)
    assert (done.stdout.split(), done.stderr) == ([str(target / "sluice" / "__init__.py"), "42"], "")
    assert (target / "sluice" / "py.typed").exists()


def test_from_a_wheel(server: Server, tmp_path: Path) -> None:
    pip("wheel", "--wheel-dir", tmp_path, PROJECT)
    check(next(tmp_path.glob("*-py3-none-any.whl")), server, tmp_path / "site")


def test_from_a_git_url(server: Server, tmp_path: Path) -> None:
    repository = tmp_path / "sluice"
    shutil.copytree(PROJECT, repository / "clients" / "python")
    shutil.copy(ROOT / ".gitignore", repository)
    for command in ("init -q", "add .", "-c user.name=test -c user.email=test@example.com commit -qm test"):
        subprocess.run(["git", *command.split()], cwd=repository, check=True)
    check(f"git+{repository.as_uri()}#subdirectory=clients/python", server, tmp_path / "site")
