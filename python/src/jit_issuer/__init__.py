"""Client of the just-in-time credential issuer.

A front end opens a session for a task and a turn for each message of its user. Each tool call then
gets a lease: a credential for that call alone. All three are context managers, for `with` and
`async with` alike. The modules `langchain` and `openai_agents` do the last step for a framework.
"""

from ._client import Client, Session, Turn
from ._consent import Answer, Question
from ._errors import IssuerError, NotEnded, Refused, ToolFailed, Unreachable
from ._keys import Key, Signer
from ._lease import Call, Lease
from ._secret import Secret
from ._tools import alease_for, lease_for
from ._transport import Opening

__all__ = [
    "Answer",
    "Call",
    "Client",
    "IssuerError",
    "Key",
    "Lease",
    "NotEnded",
    "Opening",
    "Question",
    "Refused",
    "Secret",
    "Session",
    "Signer",
    "ToolFailed",
    "Turn",
    "Unreachable",
    "alease_for",
    "lease_for",
]
