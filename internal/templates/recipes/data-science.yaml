description: The base, with NumPy, pandas, SciPy, scikit-learn and Matplotlib
from: base
packages:
  - python3-ipython
  - python3-matplotlib
  - python3-numpy
  - python3-openpyxl
  - python3-pandas
  - python3-scipy
  - python3-seaborn
  - python3-sklearn
env:
  MPLBACKEND: Agg
  # A thread for each core of the host would use up the sandbox's process limit.
  OMP_NUM_THREADS: "1"
  OPENBLAS_NUM_THREADS: "1"
