import os
from pickle import loads as thaw

os.system("ls")  # want: banned-call
thaw(b"")  # want: banned-call
print("os.system in a string is not a call")
