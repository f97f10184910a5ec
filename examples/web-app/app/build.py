"""Writes the site, and the guest book's first entries."""

import json
from pathlib import Path
from string import Template

page = Template(Path("page.html").read_text()).substitute(title="Guest book")
Path("site").mkdir(exist_ok=True)
Path("site/index.html").write_text(page)
Path("entries.json").write_text(json.dumps(["Built in a sandbox", "A test card: 4539 1488 0343 6467"]))
print("built site/index.html")
