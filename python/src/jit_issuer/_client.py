"""Clients, sessions and turns. Each is safe to share between threads and tasks."""

import base64
import json
import os
import re
import secrets
import ssl
import threading
from collections.abc import Callable, Mapping, Sequence
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import Any, Self, TypeAlias
from urllib.parse import quote

from . import _flows
from ._consent import Answer, OnAsk, Question, answer_body
from ._errors import Refused
from ._flows import Flow, Json, Pause, Request
from ._keys import Key
from ._lease import Call, Lease
from ._secret import InMemoryOnly, Secret, reveal
from ._transport import Opening, Transport

# A scope or an intent. None allows everything, and an empty list nothing.
Limits: TypeAlias = Sequence[Mapping[str, Any]] | None
Args: TypeAlias = Mapping[str, Any] | None
Duration: TypeAlias = timedelta | str | None
OnApproval: TypeAlias = Callable[[Call, str], object] | None
# What a call does, given a question's id, when it starts to wait for the principal's consent.
OnQuestion: TypeAlias = Callable[[Call, str], Flow[None]] | None

_MAX_COMMAND_BYTES = 1024
_MAX_TOOL_CALL_ID_BYTES = 200
_ASKING_POLL_SECONDS = 0.05


class Client(InMemoryOnly):
    """One holder of tokens. Making one uses no network; as a context manager, it closes its connections.

    `key` proves that it holds its tokens, and is a new one by default. `bearer` uses none, for an
    agent whose provider has allow_bearer. `on_approval`, which may be a coroutine function, is told
    the call and an id when a call starts to wait for a person: once for a consent, and once for an approval.
    """

    def __init__(
        self,
        url: str,
        *,
        key: Key | None = None,
        bearer: bool = False,
        on_approval: OnApproval = None,
        ssl_context: ssl.SSLContext | None = None,
        proxy: str | None = None,
        allow_plain_http: bool = False,
    ) -> None:
        if bearer and key:
            raise ValueError("set key or bearer, not both")
        self._transport = Transport(url, None if bearer else key or Key(), ssl_context, proxy, allow_plain_http)
        self._on_approval = on_approval

    @property
    def thumbprint(self) -> str:
        """The `holder` of a token that is asked for on this client's behalf. It is empty for a bearer."""
        return self._transport.key.thumbprint if self._transport.key else ""

    def session(
        self,
        *,
        principal_token: Secret | str,
        agent_token: Secret | str,
        task: str,
        scope: Limits = None,
        ttl: Duration = None,
        seen: Sequence[str] | None = None,
        holder: str | None = None,
        on_ask: OnAsk = None,
    ) -> "Opening[Session]":
        """Start a task. `scope` is the most that it may ever ask, and `seen` declares labels.

        `on_ask`, which may be a coroutine function, returns the principal's `Answer` to a `Question`. The
        waiting call runs it, for one question at a time, so it serves only calls made through this client.
        """
        self._check_holder(holder, on_ask is not None)
        body = _session_body(agent_token, task, scope, ttl, seen, holder)
        return self._session(None, {"principal_token": _secret(principal_token), **body}, on_ask)

    def resume_session(self, token: Secret | str) -> "Session":
        """Return the session of a token that is bound to this client's key."""
        return Session(self, _claims(token, "session")["sid"], _secret(token), None)

    def resume_turn(self, token: Secret | str) -> "Turn":
        """Return the turn of a token that is bound to this client's key."""
        claims = _claims(token, "turn")
        return Turn(self, claims["sid"], claims["turn"], _secret(token))

    def redeem(self, action_token: Secret | str) -> Opening[Lease]:
        """Exchange an action token for its credential."""
        claims = _claims(action_token, "action")
        details = claims["authorization_details"][0]
        return self._lease(
            Call(details["type"], details.get("args", {}), claims["call_id"]), _exchange_form(action_token)
        )

    def close(self) -> None:
        self._transport.close()

    async def aclose(self) -> None:
        await self._transport.aclose()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *failure: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *failure: object) -> None:
        await self.aclose()

    def _check_holder(self, holder: str | None, has_on_ask: bool) -> None:
        if has_on_ask and holder and holder != self.thumbprint:
            raise ValueError("on_ask cannot serve another holder's calls; leave it out, and use Session.questions")

    def _session(self, parent: "Turn | None", body: Json, on_ask: OnAsk = None) -> "Opening[Session]":
        def begin() -> Flow[Session]:
            token = parent.token if parent else None
            reply = yield from _flows.call(Request(_flows.SESSIONS_PATH, token=token, body=body))
            session = Session(self, reply["session_id"], Secret(reply["session_token"]), 1)
            if on_ask:
                session._on_question = partial(session._put_question, on_ask)
            elif parent:
                session._on_question = parent._on_question
            return session

        return Opening(self._transport, begin(), Session._complete)

    def _lease(self, call: Call, form: Json, on_question: OnQuestion = None) -> Opening[Lease]:
        def begin() -> Flow[Lease]:
            return Lease(self._transport, call, (yield from self._exchange(call, form, on_question)))

        return Opening(self._transport, begin(), Lease._release)

    def _exchange(self, call: Call, form: Json, on_question: OnQuestion) -> Flow[Json]:
        def on_pending(pending: Refused) -> Flow[None]:
            if self._on_approval:
                yield partial(self._on_approval, call, pending._approval_id)
            if on_question and pending._consent:
                yield from on_question(call, pending._approval_id)

        # Without a key, the issuer cannot tell a repeat from a replay.
        return _flows.exchange(form, self._transport.key is not None, on_pending)


class Session(InMemoryOnly):
    """One task of one agent for one principal. `token` is for `Client.resume_session` in the holder's process."""

    def __init__(self, client: Client, session_id: str, token: Secret, next_turn: int | None) -> None:
        self.id, self.token = session_id, token
        self._client, self._transport, self._path = client, client._transport, _path(session_id)
        self._next_turn, self._next_turn_lock = next_turn, threading.Lock()
        self._turns_given: set[int] = set()
        self._on_question: OnQuestion = None
        self._asking = threading.Lock()

    def turn(
        self,
        *,
        intent: Limits = None,
        ref: str | None = None,
        seen: Sequence[str] | None = None,
        holder: str | None = None,
    ) -> "Opening[Turn]":
        """Start the next turn, which ends the one before. `intent` is the most that it may ask."""
        self._client._check_holder(holder, self._on_question is not None)
        body = _body(intent=intent, ref=ref, seen=seen, holder_jkt=holder or None)
        return Opening(self._transport, self._open_turn(body), lambda turn: turn._end())

    def complete(self) -> Json:
        """End the session, wait a few seconds for its credentials to die, and return the receipt.

        All are dead only if its `settled` is true and its `all_dead_by` is not None.
        """
        return self._transport.run(self._complete())

    async def acomplete(self) -> Json:
        return await self._transport.aend(self._complete)

    def status(self) -> Json:
        """Return the state, labels and leases, of an ended session too."""
        return self._transport.run(_read(self._path, self.token))

    async def astatus(self) -> Json:
        return await self._transport.arun(_read(self._path, self.token))

    def questions(self, wait: Duration = None) -> list[Question]:
        """List the calls that wait for the principal's consent, oldest first, those of sub-agents too.

        If there are none, wait for one, up to `wait` or a minute.
        """
        return self._transport.run(self._questions(wait))

    async def aquestions(self, wait: Duration = None) -> list[Question]:
        return await self._transport.arun(self._questions(wait))

    def answer(self, question_id: str, answer: Answer) -> None:
        """Answer a question. `FOR_TURN` also settles the others about the same action and arguments."""
        self._transport.run(self._answer(question_id, answer))

    async def aanswer(self, question_id: str, answer: Answer) -> None:
        await self._transport.arun(self._answer(question_id, answer))

    def withdraw(self, question_id: str) -> None:
        """Cancel a question that waits, or end a yes so that it covers no further call. Leases run on."""
        self._transport.run(self._withdraw(question_id))

    async def awithdraw(self, question_id: str) -> None:
        await self._transport.aend(partial(self._withdraw, question_id))

    def __repr__(self) -> str:
        return f"<Session {self.id}>"

    def _questions(self, wait: Duration) -> Flow[list[Question]]:
        query = _body(wait=_duration(wait))
        reply = yield from _flows.call(
            Request(self._path + "/approvals", "GET", self.token, query=query, repeatable=True)
        )
        return [Question._read(question) for question in reply["approvals"]]

    def _answer(self, question_id: str, answer: Answer) -> Flow[Json]:
        path = self._question_path(question_id)
        return _flows.call(Request(path, token=self.token, body=answer_body(answer), repeatable=True))

    def _withdraw(self, question_id: str) -> Flow[Json]:
        request = Request(self._question_path(question_id), "DELETE", self.token, repeatable=True)
        return _flows.call(request, _flows.END_SECONDS)

    def _question_path(self, question_id: str) -> str:
        return f"{self._path}/approvals/{quote(question_id, safe='')}"

    def _put_question(self, on_ask: Callable[[Question], object], _: Call, question_id: str) -> Flow[None]:
        """Have on_ask answer a question, unless it has stopped waiting by the time that on_ask is free."""
        while not self._asking.acquire(blocking=False):  # To block would stop an event loop.
            yield Pause(_ASKING_POLL_SECONDS)
        try:
            for question in (yield from self._questions(None)):
                if question.id == question_id:
                    yield from self._answer(question_id, (yield partial(on_ask, question)))
        except Refused as refused:
            if refused.reason != "already_decided":  # The exchange will say what became of the call.
                raise
        finally:
            self._asking.release()

    def _complete(self) -> Flow[Json]:
        return _flows.end(self._path + "/complete", self.token)

    def _open_turn(self, body: Json) -> "Flow[Turn]":
        def ask(number: int | None) -> Flow[Json]:
            return _flows.call(
                Request(
                    self._path + "/turns",
                    token=self.token,
                    body=_body(**body, turn=number),
                    repeatable=number is not None,
                )
            )

        # The number makes a repeat safe, so no two requests may share one.
        with self._next_turn_lock:
            number, self._next_turn = self._next_turn, None
        try:
            reply = yield from ask(number)
        except Refused as refused:
            if refused.reason != "wrong_turn":
                raise
            reply = yield from ask(None)  # Another holder of the token has opened turns meanwhile.
        # If a request without a number overtakes one with it, the issuer takes the second for a repeat of the first.
        while not self._claim_turn(reply["turn"]):
            reply = yield from ask(None)
        turn = Turn(self._client, self.id, reply["turn"], Secret(reply["turn_token"]), self.token)
        turn._on_question = self._on_question
        turn.conflicting_leases = reply.get("conflicting_leases", [])
        return turn

    def _claim_turn(self, number: int) -> bool:
        """Note that a caller gets this turn, unless another has got it."""
        with self._next_turn_lock:
            if number in self._turns_given:
                return False
            self._turns_given.add(number)
            self._next_turn = number + 1
            return True


class Turn(InMemoryOnly):
    """One step of a session, which asks for leases. `token` is for `Client.resume_turn` in the holder's process.

    `conflicting_leases` may still work, though the policy would refuse them under the labels that
    `Session.turn` declared as `seen`. Keep that data from the agent until they are dead.
    """

    def __init__(
        self, client: Client, session_id: str, number: int, token: Secret, session_token: Secret | None = None
    ) -> None:
        self.session_id, self.number, self.token = session_id, number, token
        self.conflicting_leases: list[Json] = []
        self._client, self._transport = client, client._transport
        # The turn's own token may be bound to another holder's key.
        self._ending_token = session_token or token
        # By a lease's id, the end of the tool's run that has had it: see ToolCall.claim.
        self._tool_runs: dict[str, threading.Event] = {}
        self._on_question: OnQuestion = None

    @staticmethod
    def from_environment(**options: Any) -> "Turn":
        """Resume from ISSUER_URL, ISSUER_TURN_TOKEN_FILE and ISSUER_KEY_FILE. `options` are a `Client`'s."""
        for name in ("ISSUER_URL", "ISSUER_TURN_TOKEN_FILE"):
            if not os.environ.get(name):
                raise ValueError(f"{name} is not set; whoever opens the turn must set it")
        token = Secret(Path(os.environ["ISSUER_TURN_TOKEN_FILE"]).read_text("utf-8", "replace"))
        key_file = os.environ.get("ISSUER_KEY_FILE")
        if "cnf" in _claims(token, "turn") and not key_file:
            raise ValueError("the turn token is bound to a key; set ISSUER_KEY_FILE to that key's file")
        key = Key.load(key_file) if key_file else None
        return Client(os.environ["ISSUER_URL"], key=key, bearer=not key, **options).resume_turn(token)

    def lease(
        self,
        action: str,
        args: Args = None,
        *,
        call_id: str | None = None,
        ttl: Duration = None,
        command: str = "",
        tool_call_id: str = "",
    ) -> Opening[Lease]:
        """Ask for one call's credential, and wait for a person if it needs a consent or an approval.

        A repeat with the same `call_id` gets the same lease while that is active. By default it is random.
        `command` and `tool_call_id` are shown and logged as the agent's word, cut to 1 KiB and 200 bytes.
        """
        call, form = self._ask(action, args, call_id, ttl)
        form |= _body(command=_cut(command, _MAX_COMMAND_BYTES))
        form |= _body(tool_call_id=_cut(tool_call_id, _MAX_TOOL_CALL_ID_BYTES))
        return self._client._lease(call, form, self._on_question)

    def action_token(
        self, action: str, args: Args = None, *, holder: str, call_id: str | None = None, ttl: Duration = None
    ) -> Secret:
        """Return a token that the holder can redeem, within a minute, for this call's credential alone."""
        return self._transport.run(self._action_token(*self._ask(action, args, call_id, ttl), holder))

    async def aaction_token(
        self, action: str, args: Args = None, *, holder: str, call_id: str | None = None, ttl: Duration = None
    ) -> Secret:
        return await self._transport.arun(self._action_token(*self._ask(action, args, call_id, ttl), holder))

    def child(
        self,
        *,
        agent_token: Secret | str,
        task: str,
        scope: Limits = None,
        ttl: Duration = None,
        seen: Sequence[str] | None = None,
        holder: str | None = None,
    ) -> Opening[Session]:
        """Start a sub-agent's session. It stays inside this turn's limits, shares its budgets, and ends with it."""
        self._client._check_holder(holder, self._on_question is not None)
        return self._client._session(self, _session_body(agent_token, task, scope, ttl, seen, holder))

    def actions(self) -> list[Json]:
        """List what the scope and the intent leave room for, with JSON Schemas. Policy may still refuse a call."""
        return list(self._transport.run(_read("/v1/actions", self.token))["actions"])

    async def aactions(self) -> list[Json]:
        return list((await self._transport.arun(_read("/v1/actions", self.token)))["actions"])

    def end(self) -> Json:
        """End the turn, with its leases and child sessions, and return the receipt."""
        return self._transport.run(self._end())

    async def aend(self) -> Json:
        return await self._transport.aend(self._end)

    def __repr__(self) -> str:
        return f"<Turn {self.number} of {self.session_id}>"

    def _end(self) -> Flow[Json]:
        return _flows.end(f"{_path(self.session_id)}/turns/{self.number}/end", self._ending_token)

    def _ask(self, action: str, args: Args, call_id: str | None, ttl: Duration) -> tuple[Call, Json]:
        call = Call(action, dict(args or {}), call_id or secrets.token_urlsafe(16))
        details = json.dumps([{"type": action, "args": call.args}], ensure_ascii=False)
        return call, _body(
            **_exchange_form(self.token), authorization_details=details, call_id=call.id, ttl=_duration(ttl)
        )

    def _action_token(self, call: Call, form: Json, holder: str) -> Flow[Secret]:
        form = _body(**form, requested_token_type="urn:jit-issuer:token-type:action", holder_jkt=holder)  # noqa: S106
        return Secret((yield from self._client._exchange(call, form, self._on_question))["access_token"])


def _path(session_id: str) -> str:
    return "/v1/sessions/" + quote(session_id, safe="")


def _read(path: str, token: Secret) -> Flow[Json]:
    return _flows.call(Request(path, "GET", token, repeatable=True))


def _body(**members: object) -> Json:
    return {name: value for name, value in members.items() if value is not None}


def _session_body(
    agent_token: Secret | str, task: str, scope: Limits, ttl: Duration, seen: Sequence[str] | None, holder: str | None
) -> Json:
    """Return the members that the requests for a top-level session and for a child session have in common."""
    token = _secret(agent_token)
    return _body(agent_token=token, task=task, scope=scope, ttl=_duration(ttl), seen=seen, holder_jkt=holder or None)


def _cut(text: str, limit: int) -> str | None:
    """Return text in at most limit bytes of UTF-8, with an ellipsis if some is missing, or None if it is empty."""
    encoded = text.encode(errors="replace")
    if len(encoded) > limit:
        return encoded[: limit - len("…".encode())].decode(errors="ignore") + "…"
    return encoded.decode() or None


def _duration(ttl: Duration) -> str | None:
    return f"{ttl.total_seconds():.3f}s" if isinstance(ttl, timedelta) else ttl


def _secret(token: Secret | str) -> Secret:
    """A token stays wrapped until its request is built, since error reporters show a traceback's locals."""
    return Secret(reveal(token))


def _exchange_form(subject: Secret | str) -> Json:
    return {
        "grant_type": "urn:ietf:params:oauth:grant-type:token-exchange",
        "subject_token": _secret(subject),
        "subject_token_type": "urn:ietf:params:oauth:token-type:jwt",
    }


def _claims(token: Secret | str, kind: str) -> Json:
    """Read one of the issuer's tokens. This verifies nothing: the issuer does, at the token's first use."""
    if parts := re.fullmatch(r"([\w-]+)\.([\w-]+)\.[\w-]+", reveal(token), re.ASCII):
        try:
            header, claims = (json.loads(base64.urlsafe_b64decode(part + "==")) for part in parts.groups())
            if header["typ"] == f"jit-{kind}+jwt" and claims["sid"]:
                return dict(claims)
        except (ValueError, LookupError, TypeError, RecursionError):
            pass
    raise ValueError(f"that is not one of the issuer's {kind} tokens")
