description: The base, with headless Chromium and Selenium
from: base
packages:
  - chromium
  - chromium-driver
  - fonts-liberation
  - python3-selenium
run:
  # Chromium's own sandbox needs namespaces, which a Sluice sandbox does not grant.
  - echo 'export CHROMIUM_FLAGS="$CHROMIUM_FLAGS --no-sandbox --disable-gpu --disable-background-networking"' > /etc/chromium.d/sluice
