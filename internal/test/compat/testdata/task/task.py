"""Does what main.go.txt does, with the Python client of the first release."""

import sys
from pathlib import Path

import httpx
from jit_issuer import Client, Key, Refused, Signer

url = sys.argv[1]


def identity(role, subject):
    return Signer(Key.load(f"identities/{role}.pem"), f"urn:jit-issuer:local:{role}", "issuer").token(subject)


def state(lease):
    auth = ("mail", Path("mail-secret").read_text().strip())
    reply = httpx.post(f"{url}/oauth/introspect", data={"token": lease.token.reveal()}, auth=auth, timeout=60)
    return "alive" if reply.raise_for_status().json()["active"] else "dead"


client = Client(url)
session = client.session(
    principal_token=identity("principal", "alice"), agent_token=identity("agent", "mailbot"), task="Read thread 42"
).open()
turn = session.turn(intent=[{"type": "thread.read"}]).open()
for action in turn.actions():
    print("offered:", action["name"])
lease = turn.lease("thread.read", {"thread": "42"}).open()
sibling = client.redeem(turn.action_token("thread.read", {"thread": "42"}, holder=client.thumbprint)).open()
print("granted:", state(lease), state(sibling))

try:
    turn.lease("contacts.read").open()
except Refused as refusal:
    print("refused:", refusal.reason)

lease.release()
print("released:", state(lease), state(sibling))

session.complete()
print("completed:", state(lease), state(sibling))
print("session:", session.status()["state"])
