"""Says what Python's email package finds in a message. Each line of input is one in base64."""

import base64
import email
import email.policy
import json
import sys


def judge(raw: bytes) -> dict[str, object]:
    message = email.message_from_bytes(raw, policy=email.policy.default)
    verdict: dict[str, object] = {"names": message.keys(), "subject": str(message.get("Subject", ""))}
    for name in ("To", "Cc", "Bcc"):
        verdict[name] = [address.addr_spec for header in message.get_all(name, []) for address in header.addresses]
    return verdict


for line in sys.stdin:
    print(json.dumps(judge(base64.b64decode(line))), flush=True)
