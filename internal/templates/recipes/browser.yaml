description: The base, with headless Chromium and Selenium
from: base
packages:
  - chromium
  - chromium-driver
  - fonts-liberation
  - python3-selenium
run:
  # Chromium's own sandbox needs namespaces, which a Sluice sandbox does not grant.
  # The driver starts the program itself, so the flag has to go in a wrapper.
  - |-
    cd /usr/lib/chromium
    mv chromium chromium.bin
    printf '#!/bin/sh\nexec /usr/lib/chromium/chromium.bin --no-sandbox --disable-gpu "$@"\n' > chromium
    chmod 755 chromium
