"""When to repeat a request, wait or give up.

A flow is a generator that yields what must be done and is sent the outcome. It does no I/O, so the
same one serves blocking and asyncio callers.
"""

import time
from collections.abc import Callable, Generator
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias, TypeVar

from ._errors import IssuerError, Refused, Unreachable
from ._secret import Secret

REVOKE_PATH = "/oauth/revoke"
SESSIONS_PATH = "/v1/sessions"
END_SECONDS = 15.0
_REQUEST_SECONDS = 90.0
_ATTEMPTS = 3
_APPROVAL_WAIT = "30s"
_POLL_SECONDS = 0.1

T = TypeVar("T")
Json: TypeAlias = dict[str, Any]


@dataclass(frozen=True)
class Request:
    path: str
    method: str = "POST"
    token: Secret | None = None
    body: Json | None = field(default=None, repr=False)
    form: Json | None = field(default=None, repr=False)
    query: Json | None = None
    # Whether it is safe to send again if its reply is lost.
    repeatable: bool = False
    long_poll: bool = False
    timeout: float = _REQUEST_SECONDS


@dataclass(frozen=True)
class Pause:
    seconds: float


Step: TypeAlias = Request | Pause | Callable[[], object]
Flow: TypeAlias = Generator[Step, Any, T]


def call(request: Request, within: float = _ATTEMPTS * _REQUEST_SECONDS) -> Flow[Json]:
    """Try a few times, if the issuer is busy or a repeatable request got no answer."""
    deadline, attempt = time.monotonic() + within, 0
    while True:
        attempt += 1
        outcome: Json | IssuerError = yield replace(
            request, timeout=max(0.001, min(request.timeout, deadline - time.monotonic()))
        )
        if not isinstance(outcome, IssuerError):
            return outcome
        reason = outcome.reason if isinstance(outcome, Refused) else ""
        if reason in ("overloaded", "rate_limited") or (reason == "unavailable" and request.repeatable):
            pause = 1.0
        elif reason == "in_progress" and request.path == SESSIONS_PATH:
            pause = 1.0  # An admin's revocation is under way.
        elif isinstance(outcome, Unreachable) and request.repeatable:
            pause = attempt * 0.05
        else:
            raise outcome
        if attempt == _ATTEMPTS or time.monotonic() + pause >= deadline:
            raise outcome
        yield Pause(pause)


def end(path: str, token: Secret | None = None, form: Json | None = None) -> Flow[Json]:
    return call(Request(path, token=token, form=form, repeatable=True), END_SECONDS)


def exchange(form: Json, repeatable: bool, on_pending: Callable[[Refused], Flow[None]]) -> Flow[Json]:
    """Repeat the exchange while its credential is being minted, or it waits for a person.

    `on_pending` runs once for each thing that the call waits for: a consent, an approval, or one after the other.
    """
    request, waits_for = Request("/oauth/token", form=form, repeatable=repeatable), ""
    while True:
        try:
            return (yield from call(request))
        except Refused as refused:
            if refused.reason == "authorization_pending" and refused._approval_id != waits_for:
                waits_for = refused._approval_id
                waiting = {**form, "wait": _APPROVAL_WAIT, "approval_id": waits_for}
                request = replace(request, form=waiting, long_poll=True)
                yield from on_pending(refused)
            elif refused.reason in ("authorization_pending", "in_progress"):
                yield Pause(_POLL_SECONDS)
            else:
                raise
