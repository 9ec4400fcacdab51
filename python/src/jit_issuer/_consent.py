"""A question to the principal, and what they may answer."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum
from typing import Any, Self, TypeAlias

from ._flows import Json


class Answer(StrEnum):
    """`ONCE` gives the call one lease. `FOR_TURN` covers its action and arguments for the turn, 15 minutes at most."""

    NO = "no"
    ONCE = "once"
    FOR_TURN = "turn"


@dataclass(frozen=True)
class Question:
    """A call that waits for the principal's consent. `grant` is what its credential could really do, for `ttl`.

    The agent chose `args`, `call_id`, `command` and `tool_call_id`: escape them for display. Nothing
    holds it to the last two. `tool` is set for a call through the issuer's MCP server. `input` is then the JSON
    text that the agent wrote for it, such as SQL. A yes covers only that input, so show all of it.
    """

    id: str
    agent: str
    call_id: str
    action: str
    args: Mapping[str, Any]
    description: str
    backend: str
    grant: Any
    ttl: str
    command: str
    tool_call_id: str
    expires_at: datetime
    tool: str = ""
    input: str = ""

    @classmethod
    def _read(cls, reply: Json) -> Self:
        says = reply.get("agent_says", {})
        return cls(
            **{name: reply[name] for name in ("id", "agent", "call_id", "action", "backend", "grant", "ttl")},
            args=reply.get("args", {}),
            description=reply.get("description", ""),
            command=says.get("command", ""),
            tool_call_id=says.get("tool_call_id", ""),
            expires_at=datetime.fromisoformat(reply["expires_at"]),
            tool=reply.get("tool", ""),
            input=reply.get("input", ""),
        )


OnAsk: TypeAlias = Callable[[Question], Answer | Awaitable[Answer]] | None

_BODIES: Mapping[Answer, Json] = {
    Answer.NO: {"decision": "deny"},
    Answer.ONCE: {"decision": "approve", "for": "call"},
    Answer.FOR_TURN: {"decision": "approve", "for": "turn"},
}


def answer_body(answer: Answer) -> Json:
    """Raise ValueError for anything but an answer, so that no truthy value is taken for a yes."""
    return _BODIES[Answer(answer)]
