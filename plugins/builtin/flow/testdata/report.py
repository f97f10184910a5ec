"""Summarises a file of orders by region and month."""
import csv
import json
import statistics
import sys
from collections import defaultdict
from dataclasses import dataclass
from datetime import date
from pathlib import Path


@dataclass
class Order:
    region: str
    day: date
    amount: float

    @property
    def month(self) -> str:
        return f"{self.day.year}-{self.day.month:02d}"


def load(path: Path) -> list[Order]:
    orders = []
    with path.open(newline="") as source:
        for number, row in enumerate(csv.DictReader(source), start=2):
            try:
                orders.append(Order(row["region"].strip(), date.fromisoformat(row["day"]), float(row["amount"])))
            except (KeyError, ValueError) as error:
                print(f"line {number} is skipped: {error}", file=sys.stderr)
    return orders


def summarise(orders: list[Order]) -> dict:
    groups = defaultdict(list)
    for order in orders:
        groups[order.region, order.month].append(order.amount)
    summary = {}
    for (region, month), amounts in sorted(groups.items()):
        summary.setdefault(region, {})[month] = {
            "count": len(amounts),
            "total": round(sum(amounts), 2),
            "median": statistics.median(amounts),
            "spread": statistics.stdev(amounts) if len(amounts) > 1 else 0.0,
        }
    return summary


def main() -> int:
    source = Path(sys.argv[1] if len(sys.argv) > 1 else "orders.csv")
    if not source.exists():
        print(f"{source} is missing", file=sys.stderr)
        return 1
    summary = summarise(load(source))
    Path("summary.json").write_text(json.dumps(summary, indent=2))
    for region, months in summary.items():
        best = max(months, key=lambda month: months[month]["total"])
        total = sum(figures["total"] for figures in months.values())
        print(f"{region:<12} {total:>12,.2f} in all, and the best month was {best}")
    return 0


if __name__ == "__main__":
    sys.exit(main())
