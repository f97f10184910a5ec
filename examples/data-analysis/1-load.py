import pandas as pd

rides = pd.read_csv("rides.csv", parse_dates=["month"])
print(f"{len(rides)} rows, {rides['rides'].isna().sum()} without a count")
rides.head(3)
