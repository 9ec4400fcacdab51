"""One tool call of an agent framework: its leases, and what may leave it."""

import hashlib
import logging
import threading
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from datetime import UTC, datetime
from typing import Any

from ._client import Args, Duration, Turn
from ._errors import IssuerError, NotEnded, Refused, Unreachable
from ._flows import Flow
from ._lease import Lease
from ._redact import Redactor
from ._transport import Opening, ending

_MAX_CALL_ID_BYTES = 128
_log = logging.getLogger("jit_issuer")
_current: ContextVar["ToolCall"] = ContextVar("jit_issuer.tool_call")


def lease_for(action: str, args: Args = None, *, ttl: Duration = None) -> Lease:
    """Return the running tool call's credential for an action. It is released when the call ends.

    Let a refusal pass: the middleware or the wrapper tells the model.
    """
    call = _running()
    try:
        lease = call.ask(action, args, ttl).open()
    except IssuerError as error:
        call.refusal = error
        raise
    if not call.hold(lease):
        lease.release()
        raise RuntimeError("this tool call has ended")
    return lease


async def alease_for(action: str, args: Args = None, *, ttl: Duration = None) -> Lease:
    """`lease_for`, for a tool that is a coroutine."""
    call = _running()
    try:
        lease = await call.ask(action, args, ttl).aopen()
    except IssuerError as error:
        call.refusal = error
        raise
    if not call.hold(lease):
        await lease.arelease()
        raise RuntimeError("this tool call has ended")
    return lease


def _running() -> "ToolCall":
    if (call := _current.get(None)) is None:
        raise RuntimeError("no tool call is running; add IssuerMiddleware or @with_leases, or use Turn.lease")
    return call


def sentence(refusal: IssuerError) -> str:
    """Say what happened in the terms of a model, which chooses no call_id."""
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


def _fit(call_id: str | None) -> str | None:
    """Some models' ids are longer than the issuer takes."""
    if call_id and len(call_id.encode()) > _MAX_CALL_ID_BYTES:
        return "sha256:" + hashlib.sha256(call_id.encode()).hexdigest()
    return call_id


def _unwrap(failure: Exception | None) -> Exception | None:
    """Take the first refusal out of a task group's exception, if it holds nothing else."""
    if isinstance(failure, ExceptionGroup) and failure.split((Refused, Unreachable))[1] is None:
        return _unwrap(failure.exceptions[0])
    return failure


def _unexpired(lease: Lease) -> bool:
    return datetime.now(UTC) < lease.expires_at


def _at_once(lease: Lease) -> Flow[Lease]:
    yield from ()
    return lease


class ToolCall:
    """Runs a tool so that its leases are released, and no credential is in its result or its exception.

    `context` is the run's: a turn, or something with one in `turn`. The exceptions in `signals` are the
    framework's own, and keep their type. Those in `pauses` also keep `leases` live, to seed the next run's.
    """

    def __init__(
        self,
        context: object,
        call_id: str | None,
        signals: tuple[type[Exception], ...] = (),
        pauses: tuple[type[Exception], ...] = (),
    ) -> None:
        turn = getattr(context, "turn", context)
        self.turn = turn if isinstance(turn, Turn) else None
        self.leases: list[Lease] = []
        self.refusal: IssuerError | None = None
        self._id, self._signals, self._pauses = _fit(call_id), signals, pauses
        self._ended, self._lock = False, threading.Lock()

    def ask(self, action: str, args: Args, ttl: Duration) -> Opening[Lease]:
        if self.turn is None:
            raise RuntimeError("the run has no turn; pass context=turn, or a context with a turn attribute")
        if self._ended:
            raise RuntimeError("this tool call has ended")
        if self.turn._transport.key is None:  # The issuer repeats a lease only to a key.
            for lease in self.leases:
                if (lease._call.action, lease._call.args) == (action, args or {}) and _unexpired(lease):
                    return Opening(self.turn._transport, _at_once(lease), Lease._release)
        return self.turn.lease(action, args, call_id=self._id, ttl=ttl)

    def hold(self, lease: Lease) -> bool:
        """Report whether the call took the lease. A tool's thread can outlive its cancelled call."""
        with self._lock:
            if not self._ended:
                self.leases.append(lease)
            return not self._ended

    def run(self, tool: Callable[[], Any]) -> Any:
        """Return the tool's result, or the refusal that stopped it."""
        result, failure, outer = None, None, _current.set(self)
        try:
            result = tool()
        except Exception as error:
            failure = error
        finally:
            _current.reset(outer)
            if self._end(failure) and self.turn:
                self.turn._transport.run(self._release())
        result, failure = self._settle(result, failure)
        if failure is not None:
            raise failure
        return result

    async def arun(self, tool: Callable[[], Awaitable[Any]]) -> Any:
        result, failure, outer = None, None, _current.set(self)
        try:
            result = await tool()
        except Exception as error:
            failure = error
        finally:
            _current.reset(outer)
            if self._end(failure) and self.turn:
                await self.turn._transport.aend(self._release())
        result, failure = self._settle(result, failure)
        if failure is not None:
            raise failure
        return result

    def _end(self, failure: Exception | None) -> bool:
        """Take no more leases, and report whether there are some to release."""
        with self._lock:
            self._ended = True
        return bool(self.leases) and not isinstance(failure, self._pauses)

    def _release(self) -> Flow[None]:
        for lease in {lease.id: lease for lease in self.leases}.values():
            try:
                yield from ending(lease._release())
            except NotEnded as error:  # The tool did run, so its result must not be lost.
                _log.warning("lease %s: %s", lease.id, error)

    def _settle(self, result: Any, failure: Exception | None) -> tuple[Any, Exception | None]:
        """Return what to return, or to raise.

        The caller replaces its own with these, outside any `except`, so that a stand-in has the original
        neither as its context nor among its traceback's locals.
        """
        failure = _unwrap(failure)
        if self.leases:
            redactor = Redactor(secret for lease in self.leases for secret in lease._secrets())
            if failure is None:
                return redactor.value(result), None
            if isinstance(failure, (Refused, *self._signals)):
                failure.args = redactor.value(failure.args)
            else:
                failure = redactor.error(failure)
        if isinstance(failure, Refused | Unreachable):
            self.refusal = failure
            return failure, None
        return result, failure
