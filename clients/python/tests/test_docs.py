import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from harness import ROOT, Server


@pytest.mark.parametrize("page", ["developers/python.md", "developers/guide.md"])
def test_the_examples_run(server: Server, tmp_path: Path, page: str) -> None:
    blocks = re.findall(r"^```python\n(.*?)^```", (ROOT / "docs" / page).read_text(), re.MULTILINE | re.DOTALL)
    env = os.environ | {"PYTHONPATH": str(ROOT / "clients/python/src"), "SLUICE_SERVER": server.address}
    done = subprocess.run([sys.executable, "-"], input="\n".join(blocks), env=env, cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout
