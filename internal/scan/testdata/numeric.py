"""Prints ordinary numeric output, with nothing personal in it, for the benchmarks.

Usage: numeric.py tuning|scoring

Each line is a JSON object with a form and about 10,000 lines of its text. The rules
were tuned on "tuning" alone. "scoring" has other seeds, and forms of its own.
"""

import io
import json
import sys
from collections.abc import Callable

import numpy as np
import pandas as pd

N = 10_000
split = sys.argv[1]
rng = np.random.default_rng(list(split.encode()))


def lines(values: np.ndarray, spec: str = "") -> str:
    return "".join(f"{value:{spec}}\n" for value in values.tolist())


def matrix(values: np.ndarray) -> str:
    return np.array2string(values, threshold=sys.maxsize) + "\n"


def saved(values: np.ndarray) -> str:
    out = io.StringIO()
    np.savetxt(out, values)
    return out.getvalue()


def orders() -> pd.DataFrame:
    return pd.DataFrame(
        {
            "order_id": rng.integers(0, 2**53, N),
            "created": pd.to_datetime(rng.integers(1.5e9, 1.8e9, N), unit="s"),
            "quantity": rng.integers(1, 5000, N),
            "price": rng.random(N) * 1000,
        }
    )


BOTH: dict[str, Callable[[], str]] = {
    "decimal-comma": lambda: pd.DataFrame(rng.random((N, 3))).to_csv(sep=";", decimal=","),
    "rows-of-four": lambda: matrix(rng.integers(1000, 10_000, (N, 4))),
    "53-bit-ids": lambda: lines(rng.integers(0, 2**53, N)),
    "floats": lambda: lines(rng.normal(0, 1000, N)),
    "orders-csv": lambda: orders().to_csv(),
    "orders-print": lambda: orders().to_string() + "\n",
    "orders-json": lambda: orders().to_json(orient="records", lines=True, date_format="iso"),
    "thousands": lambda: lines(rng.integers(0, 10**16, N), ","),
    "short-tables": lambda: "".join(f"{part.to_string()}\n\n" for _, part in orders().groupby(np.arange(N) // 20)),
}
SCORING: dict[str, Callable[[], str]] = {
    "savetxt": lambda: saved(rng.lognormal(20, 10, (N, 3))),
    "wide-matrix": lambda: matrix(rng.integers(0, 10_000, (N, 9))),
    "small-integers-csv": lambda: pd.DataFrame(rng.integers(0, 1000, (N, 8))).to_csv(),
    "orders-markdown": lambda: orders().to_markdown() + "\n",
    "64-bit-ids": lambda: lines(rng.integers(0, 2**63, N)),
    "padded": lambda: "".join(f"{a:04} {b:03} {c:04}\n" for a, b, c in rng.integers(0, 10_000, (N, 3)) // [1, 10, 1]),
    "hex-dump": lambda: "".join(f"{i * 16:08x}  {rng.bytes(16).hex(' ')}\n" for i in range(N)),
}

for form, make in (BOTH | SCORING if split == "scoring" else BOTH).items():
    print(json.dumps({"form": form, "text": make()}))
