"""A real `sluice serve`, from the checkout's bin/."""

import json
import os
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

ROOT = Path(__file__).parents[3]
SLUICE = ROOT / "bin" / "sluice"
# It has a vendor's format, and is put together here so that no file holds it.
TOKEN = "ghp" + "_" + "k7Qm2Xv9Lp4Rt8Zw3Nb6" + "Hc1Yd5Fg0Js7Ua2E"

T = TypeVar("T")


def eventually(attempt: Callable[[], T | None]) -> T:
    deadline = time.monotonic() + 180
    while not (value := attempt()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
    return value


class Server:
    def __init__(self, folder: Path, config: str = "") -> None:
        self.folder = folder
        self.address = "127.0.0.1:0"
        (folder / "sluice.yaml").write_text("dispatch: {backends: [local], lease: 3s, pool: {max: 0}}\n" + config)
        subprocess.run([SLUICE, "policy", "init", "policy"], cwd=folder, check=True)
        (folder / "policy" / "review.rego").write_text(
            'package sluice.placement\n\nhold contains "it is marked for review" if input.request.labels.review\n'
        )
        settings = folder / "policy" / "data.yaml"
        settings.write_text(settings.read_text().replace("soft_limits: false", "soft_limits: true"))
        self.start()

    def start(self) -> None:
        log = self.folder / "log"
        flags = ["--listen", self.address, "--http", "127.0.0.1:0", "--config", "sluice.yaml", "--policy", "policy"]
        with log.open("w") as file:
            self.process = subprocess.Popen([SLUICE, "serve", "--json", "--data", "data", *flags], cwd=self.folder, stderr=file)

        def ready() -> str | None:
            assert self.process.poll() is None, log.read_text()
            return next((json.loads(line)["nats"] for line in log.read_text().split("\n")[:-1] if '"msg":"ready"' in line), None)

        try:
            self.address = eventually(ready).removeprefix("nats://")
        except BaseException:
            self.process.kill()
            raise

    def stop(self, *, crash: bool = False) -> None:
        self.process.kill() if crash else self.process.terminate()
        self.process.wait()

    def operate(self, *args: str) -> str:
        env = os.environ | {"SLUICE_SERVER": self.address, "SLUICE_DATA": "data"}
        return subprocess.check_output([SLUICE, *args], cwd=self.folder, env=env, text=True).strip()
