import matplotlib.pyplot as plt

axes = monthly.plot(figsize=(8, 4), marker="o", title="Bicycle rides by station")
axes.set(xlabel="", ylabel="Rides a month", ylim=(0, None))
plt.show()
