"""Times Sandbox.create() and a first run_code beside the start of bare Python, and prints the medians."""

import statistics
import subprocess
import sys
import time
from collections import defaultdict

from e2b_code_interpreter import Sandbox

# The first rounds teach the pool what is wanted.
UNMEASURED = 3

samples: defaultdict[str, list[float]] = defaultdict(list)
for i in range(-UNMEASURED, int(sys.argv[1])):
    if i == 0:
        samples.clear()
    time.sleep(1.5)  # The pool fills again.
    code, wanted = f"print({i} * 7)", f"{i * 7}\n"
    began = time.perf_counter()
    assert subprocess.check_output(["/usr/bin/python3", "-c", code], text=True) == wanted
    bare = time.perf_counter()
    with Sandbox.create() as sandbox:
        created = time.perf_counter()
        execution = sandbox.run_code(code)
        ran = time.perf_counter()
    assert "".join(execution.logs.stdout) == wanted, execution
    for name, seconds in {"python": bare - began, "sluice": ran - bare, "~create": created - bare, "~run_code": ran - created}.items():
        samples[name].append(seconds * 1000)

medians = {name: statistics.median(values) for name, values in samples.items()}
for name, median in medians.items():
    print(f"{name}-ms {median}")
print("ratio", medians["sluice"] / medians["python"])
