import json
import os
from urllib.request import urlopen

with urlopen(f"{os.environ['HELPDESK_URL']}/tickets/41") as response:
    ticket = json.load(response)
assert (ticket["priority"], ticket["queue"]) == ("p0", "payments-oncall"), ticket
