"""Runs Presidio's pattern recognisers on each line of standard input.

Prints a line number and a class for each finding that scores at least 0.4,
which leaves out the patterns that Presidio itself calls very weak.

With the argument "ranges", each line is a text in JSON, and the answer to it
is the byte ranges of its findings.
"""

import json
import sys

import tldextract
from presidio_analyzer import predefined_recognizers as known

# The e-mail recogniser must use its packaged list of suffixes, not download one.
tldextract.extract = tldextract.TLDExtract(suffix_list_urls=(), cache_dir=None)

RECOGNISERS = {
    "card": known.CreditCardRecognizer(),
    "bank-account": known.IbanRecognizer(),
    "national-id": known.UsSsnRecognizer(),
    "email": known.EmailRecognizer(),
    "phone": known.PhoneRecognizer(),
    "ip-address": known.IpRecognizer(),
}


def ranges(text: str) -> list[tuple[int, int]]:
    found, start = [], 0
    for line in text.splitlines(keepends=True):
        for recogniser in RECOGNISERS.values():
            for r in recogniser.analyze(line, recogniser.supported_entities, None):
                if r.score >= 0.4:
                    found.append((start + len(line[: r.start].encode()), start + len(line[: r.end].encode())))
        start += len(line.encode())
    return found


for number, raw in enumerate(sys.stdin.buffer):
    line = raw.decode(errors="replace")
    if sys.argv[1:] == ["ranges"]:
        print(json.dumps(ranges(json.loads(line))))
        continue
    for category, recogniser in RECOGNISERS.items():
        if any(r.score >= 0.4 for r in recogniser.analyze(line, recogniser.supported_entities, None)):
            print(number, category)
