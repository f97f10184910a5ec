# `rides` is still there from the first turn.
monthly = rides.pivot(index="month", columns="station", values="rides").interpolate()
monthly.agg(["min", "max", "sum"]).astype(int)
