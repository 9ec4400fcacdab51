"""Runs one tool call of an agent framework, releases its leases, and redacts them from what it returns or raises."""

import hashlib
import logging
import threading
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import UTC, datetime
from typing import Any

from ._client import Args, Duration, OnQuestion, Turn
from ._errors import IssuerError, NotEnded, Refused, Unreachable
from ._flows import Flow, Pause
from ._lease import Lease
from ._redact import Redactor
from ._transport import Opening, ending

_MAX_CALL_ID_BYTES = 128
_CLAIM_WAIT_SECONDS = 30.0
_CLAIM_POLL_SECONDS = 0.05
_log = logging.getLogger("jit_issuer")
_current: ContextVar["ToolCall"] = ContextVar("jit_issuer.tool_call")


def lease_for(action: str, args: Args = None, *, ttl: Duration = None) -> Lease:
    """Return the running tool call's credential for an action. It is released when the call ends.

    Let a refusal pass: the middleware or the wrapper tells the model.
    """
    call = _current_tool_call()
    try:
        lease = call.ask(action, args, ttl).open()
        lease._transport.run(call.claim(lease))
    except IssuerError as error:
        call.refusal = error
        raise
    if not call.add_lease(lease):
        lease.release()
        raise RuntimeError("this tool call has ended")
    return lease


async def alease_for(action: str, args: Args = None, *, ttl: Duration = None) -> Lease:
    """`lease_for`, for a tool that is a coroutine."""
    call = _current_tool_call()
    try:
        lease = await call.ask(action, args, ttl).aopen()
        await lease._transport.arun(call.claim(lease))
    except IssuerError as error:
        call.refusal = error
        raise
    if not call.add_lease(lease):
        await lease.arelease()
        raise RuntimeError("this tool call has ended")
    return lease


def _current_tool_call() -> "ToolCall":
    call = _current.get(None)
    if call is None:
        raise RuntimeError("no tool call is running; add IssuerMiddleware or @with_leases, or use Turn.lease")
    return call


def sentence(refusal: IssuerError) -> str:
    """Word a refusal for a model. It does not choose call ids, so the issuer's advice about them would not help."""
    if not isinstance(refusal, Refused):
        return "The credential issuer cannot be reached. Try this tool again later, or tell the user."
    if refusal.reason == "already_used":
        return (
            "This tool call has already had its credential, and may have taken effect. "
            "Check whether it did, and make a new tool call only if it is still needed."
        )
    if refusal.reason == "approval_expired":
        return "The approval of this tool call has expired. Make a new tool call if it is still needed."
    return str(refusal)


def _shorten_call_id(call_id: str | None) -> str | None:
    """Replace an id by its hash if it is longer than the issuer accepts, as some models' ids are."""
    if call_id and len(call_id.encode()) > _MAX_CALL_ID_BYTES:
        return "sha256:" + hashlib.sha256(call_id.encode()).hexdigest()
    return call_id


def _unwrap(failure: Exception | None, pauses: tuple[type[Exception], ...]) -> Exception | None:
    """Take the first refusal or pause out of a task group's exception, if it holds nothing else."""
    if isinstance(failure, ExceptionGroup) and failure.split((Refused, Unreachable, *pauses))[1] is None:
        return _unwrap(failure.exceptions[0], pauses)
    return failure


def _unexpired(lease: Lease) -> bool:
    return datetime.now(UTC) < lease.expires_at


def _already_open(lease: Lease) -> Flow[Lease]:
    yield from ()
    return lease


class ToolCall:
    """Runs a tool so that its leases are released, and no credential is in its result or its exception.

    `context` is the run's: a turn, or something with one in `turn`. The exceptions in `signals` are the
    framework's own, and keep their type. Those in `pauses` interrupt the call: its `leases` are not released,
    so that the call can be given them again when it resumes. `on_question` stands in for a session's `on_ask`.
    """

    def __init__(
        self,
        context: object,
        call_id: str | None,
        signals: tuple[type[Exception], ...] = (),
        pauses: tuple[type[Exception], ...] = (),
        on_question: OnQuestion = None,
    ) -> None:
        turn = getattr(context, "turn", context)
        self.turn = turn if isinstance(turn, Turn) else None
        self.leases: list[Lease] = []
        self.refusal: IssuerError | None = None
        self._id, self._signals, self._pauses = _shorten_call_id(call_id), signals, pauses
        self._ended, self._lock, self._on_question = False, threading.Lock(), on_question
        self._result: Any = None
        self._failure: Exception | None = None
        self._run_over = threading.Event()
        self._claims = self.turn._tool_runs if self.turn else {}

    def ask(self, action: str, args: Args, ttl: Duration) -> Opening[Lease]:
        if self.turn is None:
            raise RuntimeError("the run has no turn; pass context=turn, or a context with a turn attribute")
        if self._ended:
            raise RuntimeError("this tool call has ended")
        if self.turn._transport.key is None:  # Without a key, the issuer would refuse a repeated call.
            for lease in self.leases:
                if (lease._call.action, lease._call.args) == (action, args or {}) and _unexpired(lease):
                    return Opening(self.turn._transport, _already_open(lease), Lease._release)
        call, form = self.turn._ask(action, args, self._id, ttl)
        return self.turn._client._lease(call, form, self.turn._on_question or self._on_question)

    def claim(self, lease: Lease) -> Flow[None]:
        """Refuse a lease that another run of a tool has had, unless that run pauses. Wait a while to see if it does.

        The issuer gives an active lease again to a repeat of its call. A model may send one id twice, and a framework
        may start a call again while it still runs, so one consent or charge would otherwise cover two effects.
        """
        deadline = time.monotonic() + _CLAIM_WAIT_SECONDS
        while (other := self._claims.setdefault(lease.id, self._run_over)) is not self._run_over:
            if other.is_set() or time.monotonic() >= deadline:
                raise Refused("another run of this tool call has had its lease", "already_used")
            yield Pause(_CLAIM_POLL_SECONDS)

    def add_lease(self, lease: Lease) -> bool:
        """Record a lease to release later. Return False if the call has ended: a tool's thread can outlive it."""
        with self._lock:
            if not self._ended:
                self.leases.append(lease)
            return not self._ended

    def run(self, tool: Callable[[], Any], answer: Callable[[Any], Any] = lambda result: result) -> Any:
        """Return what `answer` makes of the tool's redacted result, or of the refusal that stopped it.

        `answer` runs before the release, during which the run may be interrupted or cancelled.
        """
        try:
            with self._running():
                self._result = tool()
            return answer(self._outcome())
        finally:
            if self._end_run() and self.turn:
                self.turn._transport.run(self._release())

    async def arun(
        self, tool: Callable[[], Awaitable[Any]], answer: Callable[[Any], Any] = lambda result: result
    ) -> Any:
        try:
            with self._running():
                self._result = await tool()
            return answer(self._outcome())
        finally:
            if self._end_run() and self.turn:
                await self.turn._transport.aend(self._release)

    @contextmanager
    def _running(self) -> Iterator[None]:
        """Serve `lease_for` inside the block, keep its exception for `_outcome`, and take no more leases after it."""
        outer = _current.set(self)
        try:
            yield
        except Exception as error:
            self._failure = error
        finally:
            _current.reset(outer)
            with self._lock:
                self._ended = True

    def _end_run(self) -> bool:
        """Report whether there are leases to release. A call that pauses leaves them for its next run to claim."""
        if isinstance(self._failure, self._pauses):
            for lease in self.leases:
                if self._claims.get(lease.id) is self._run_over:
                    del self._claims[lease.id]
            return False
        self._run_over.set()
        # Of the leases that it had before a pause, another run may have claimed some.
        self.leases = [lease for lease in self.leases if self._claims.get(lease.id) in (None, self._run_over)]
        return bool(self.leases)

    def _release(self) -> Flow[None]:
        for lease in {lease.id: lease for lease in self.leases}.values():
            try:
                yield from ending(lease._release())
            except NotEnded as error:  # The tool did run, so its result must not be lost.
                _log.warning("lease %s: %s", lease.id, error)

    def _outcome(self) -> Any:
        """Return the tool's result or the refusal that stopped it, or raise its exception, with secrets redacted.

        It raises outside any `except` block, and keeps the original in no variable. That way a replacement
        exception holds the original neither as its context nor among its traceback's locals.
        """
        self._failure = _unwrap(self._failure, self._pauses)
        if self.leases:
            self._redact()
        if isinstance(self._failure, Refused | Unreachable):
            self.refusal = self._failure
            return self.refusal
        if self._failure is not None:
            raise self._failure
        return self._result

    def _redact(self) -> None:
        redactor = Redactor(secret for lease in self.leases for secret in lease._secrets())
        if self._failure is None:
            self._result = redactor.value(self._result)
        elif isinstance(self._failure, (Refused, *self._signals)):
            self._failure.args = redactor.value(self._failure.args)
        else:
            self._failure = redactor.error(self._failure)
