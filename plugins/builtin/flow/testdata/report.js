// Summarises a file of orders by region and month.
const fs = require("node:fs/promises");
const path = require("node:path");

class Order {
  constructor(region, day, amount) {
    this.region = region.trim();
    this.day = new Date(day);
    this.amount = Number(amount);
  }

  get month() {
    return `${this.day.getFullYear()}-${String(this.day.getMonth() + 1).padStart(2, "0")}`;
  }
}

async function load(file) {
  const [, ...lines] = (await fs.readFile(file, "utf8")).split(/\r?\n/).filter(Boolean);
  return lines.flatMap((line, index) => {
    const order = new Order(...line.split(","));
    if (Number.isNaN(order.amount) || Number.isNaN(order.day.getTime())) {
      console.error(`line ${index + 2} is skipped`);
      return [];
    }
    return [order];
  });
}

function median(numbers) {
  const sorted = [...numbers].sort((a, b) => a - b);
  const middle = Math.floor(sorted.length / 2);
  return sorted.length % 2 ? sorted[middle] : (sorted[middle - 1] + sorted[middle]) / 2;
}

function summarise(orders) {
  const summary = {};
  for (const { region, month, amount } of orders) {
    summary[region] ??= {};
    (summary[region][month] ??= []).push(amount);
  }
  for (const months of Object.values(summary)) {
    for (const [month, amounts] of Object.entries(months)) {
      months[month] = { count: amounts.length, total: amounts.reduce((a, b) => a + b, 0), median: median(amounts) };
    }
  }
  return summary;
}

async function main() {
  const summary = summarise(await load(path.resolve(process.argv[2] ?? "orders.csv")));
  await fs.writeFile("summary.json", JSON.stringify(summary, null, 2));
  for (const [region, months] of Object.entries(summary)) {
    const [best] = Object.keys(months).sort((a, b) => months[b].total - months[a].total);
    console.log(`${region.padEnd(12)} had its best month in ${best}`);
  }
}

main().catch((error) => {
  console.error(error.message);
  process.exitCode = 1;
});
