"""Sorts one support message, read from standard input, and prints the ticket as JSON."""

import json
import re
import sys

QUEUES = {
    "security": "phishing hacked breach stolen leaked",
    "billing": "invoice refund charged payment receipt price",
    "account": "password login locked username",
    "shipping": "parcel delivery tracking arrived courier",
}

message = sys.stdin.read()
words = set(re.findall(r"[a-z]+", message.lower()))
queue = next((name for name, cues in QUEUES.items() if words & set(cues.split())), "general")
summary = re.sub(r"\d(?:[ -]?\d){12,18}", "[card]", " ".join(message.split()))[:80]
print(json.dumps({"queue": queue, "summary": summary}))
