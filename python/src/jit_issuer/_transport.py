"""Runs flows, blocking or under asyncio, and sees that cancellation leaves nothing behind."""

import asyncio
import contextlib
import inspect
import ipaddress
import json
import ssl
import threading
import time
from collections.abc import Callable
from functools import partial
from typing import Any, Generic, cast
from urllib.parse import urlsplit

import httpx

from ._errors import IssuerError, NotEnded, Refused, Unreachable
from ._flows import END_SECONDS, REVOKE_PATH, Flow, Json, Pause, Request, Step, T
from ._keys import Key

# How long a cancelled request still waits for its reply, so that the session, turn or lease it opened can be ended.
_CANCEL_GRACE_SECONDS = 2.0
_MAX_REPLY_BYTES = 64 << 20


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


class Transport:
    """The HTTP connections of one client, and the key with which it signs its requests."""

    def __init__(
        self, url: str, key: Key | None, ssl_context: ssl.SSLContext | None, proxy: str | None, allow_plain_http: bool
    ) -> None:
        parts = urlsplit(url)
        if parts.scheme not in ("http", "https") or not parts.hostname:
            raise ValueError("the issuer's URL is not a URL; write it as https://example.com")
        if parts.username is not None:
            raise ValueError("the issuer's URL must not hold a user name or password")
        local = _is_loopback(parts.hostname)
        if parts.scheme == "http" and not (local or allow_plain_http):
            raise ValueError(f"{url} is plain HTTP off loopback; use https, or set allow_plain_http")
        self.url, self.key = url.rstrip("/"), key
        if ssl_context is None:
            # Loading the roots is slow, and plain HTTP needs none.
            ssl_context = (
                httpx.create_ssl_context() if parts.scheme == "https" else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            )
        self.options: Json = {
            "verify": ssl_context,
            "proxy": proxy,
            "trust_env": not local,
            # With a limit, calls that wait for approvals could hold a release up.
            "limits": httpx.Limits(max_connections=None, max_keepalive_connections=20),
        }
        self._pool = httpx.Client(**self.options)
        # A connection belongs to the event loop that opened it.
        self._async_pools: dict[asyncio.AbstractEventLoop, httpx.AsyncClient] = {}
        self._lock = threading.Lock()

    def close(self) -> None:
        self._pool.close()

    async def aclose(self) -> None:
        self.close()
        await self._async_pool().aclose()

    def run(self, flow: Flow[T]) -> T:
        outcome: object = None
        with contextlib.closing(flow):  # If a step raises, the flow gives up what it holds.
            while True:
                try:
                    step = flow.send(outcome)
                except StopIteration as done:
                    return cast(T, done.value)
                if isinstance(step, Request):
                    outcome = self._send(step)
                elif isinstance(step, Pause):
                    time.sleep(step.seconds)
                elif inspect.iscoroutine(outcome := step()):
                    outcome = asyncio.run(outcome)

    async def arun(self, flow: Flow[T], undo: Callable[[T], Flow[object]] | None = None) -> T:
        """Run a flow. If it is cancelled and its last request succeeds even so, undo that."""
        with contextlib.closing(flow):
            return await self._arun(flow, undo)

    async def _arun(self, flow: Flow[T], undo: Callable[[T], Flow[object]] | None) -> T:
        outcome: object = None
        cancelled: asyncio.CancelledError | None = None
        while True:
            try:
                step = flow.send(outcome)
            except StopIteration as done:
                if cancelled is None:
                    return cast(T, done.value)
                if undo:
                    with contextlib.suppress(IssuerError):
                        await self.aend(partial(undo, done.value))
            except IssuerError:
                if cancelled is None:
                    raise
            if cancelled:
                raise cancelled
            if undo is None or not isinstance(step, Request) or step.long_poll:
                outcome = await self._perform(step)
                continue
            sending = asyncio.create_task(self._asend(step))
            try:
                outcome = await asyncio.shield(sending)
            except asyncio.CancelledError as error:
                if not await _wait_through_cancellation(sending, _CANCEL_GRACE_SECONDS):
                    raise
                outcome, cancelled = sending.result(), error

    async def aend(self, end: Callable[[], Flow[T]]) -> T:
        """Run a repeatable flow to its end even if cancelled: that is exactly when cleanup runs."""

        async def attempt() -> T:
            return await self.arun(end())

        ending = asyncio.create_task(attempt())
        try:
            return await asyncio.shield(ending)
        except asyncio.CancelledError:
            await _wait_through_cancellation(ending, END_SECONDS)
            if ending.cancelled():  # As asyncio.run returns, it cancels every task once, shielded or not.
                await _wait_through_cancellation(asyncio.create_task(attempt()), END_SECONDS)
            raise

    async def _perform(self, step: Step) -> object:
        if isinstance(step, Request):
            return await self._asend(step)
        if isinstance(step, Pause):
            await asyncio.sleep(step.seconds)
            return None
        returned = step()
        return await returned if inspect.isawaitable(returned) else returned

    def _async_pool(self) -> httpx.AsyncClient:
        loop = asyncio.get_running_loop()
        with self._lock:
            if loop not in self._async_pools:
                self._async_pools = {other: pool for other, pool in self._async_pools.items() if not other.is_closed()}
                self._async_pools[loop] = httpx.AsyncClient(**self.options)
            return self._async_pools[loop]

    def _send(self, request: Request) -> Json | IssuerError:
        text = bytearray()
        try:
            with self._pool.stream(**self._build(request)) as response:
                for chunk in response.iter_bytes():
                    _append(text, chunk)
        except httpx.HTTPError as error:
            return self._unreachable(error)
        return self._read(response, text)

    async def _asend(self, request: Request) -> Json | IssuerError:
        text = bytearray()
        try:
            async with self._async_pool().stream(**self._build(request)) as response:
                async for chunk in response.aiter_bytes():
                    _append(text, chunk)
        except httpx.HTTPError as error:
            return self._unreachable(error)
        return self._read(response, text)

    def _build(self, request: Request) -> Json:
        url, headers = self.url + request.path, {}
        if self.key and request.path != REVOKE_PATH:
            headers["DPoP"] = self.key._proof(request.method, url, request.token)
        if request.token:
            headers["Authorization"] = ("DPoP " if self.key else "Bearer ") + request.token.reveal()
        return {
            "method": request.method,
            "url": url,
            "params": request.query,
            "headers": headers,
            "json": _with_tokens(request.body),
            "data": _with_tokens(request.form),
            "timeout": request.timeout,
        }

    def _unreachable(self, error: httpx.HTTPError) -> Unreachable:
        # The error is not kept as the cause, since it holds the request and its tokens.
        return Unreachable(f"the issuer at {self.url} is unreachable: {str(error) or type(error).__name__}")

    def _read(self, response: httpx.Response, text: bytearray) -> Json | IssuerError:
        try:
            reply = json.loads(text)
        except (ValueError, RecursionError):
            reply = None
        if isinstance(reply, dict) and response.is_success:
            if "all_dead_by" in reply:  # Only its status says whether a receipt is final.
                reply["settled"] = response.status_code == 200
            return reply
        if not isinstance(reply, dict) or not reply.get("reason"):
            return Unreachable(f"{self.url} answered {response.status_code}, and not as an issuer would")
        wait = response.headers.get("Retry-After", "")
        refused = Refused(
            reply.get("error_description", ""),
            reply["reason"],
            reply.get("rules", ()),
            int(wait) if wait.isdecimal() else None,
            reply.get("connect_url"),
        )
        refused._approval_id, refused._consent = reply.get("approval_id", ""), reply.get("consent", False)
        return refused


def _with_tokens(members: Json | None) -> Json | None:
    """Reveal the members whose names end in "token". A secret passed elsewhere by mistake stays hidden."""
    return members and {name: value.reveal() if name.endswith("token") else value for name, value in members.items()}


def _append(text: bytearray, chunk: bytes) -> None:
    text.extend(chunk)
    if len(text) > _MAX_REPLY_BYTES:
        raise httpx.DecodingError("the reply is over 64 MiB")


async def _wait_through_cancellation(task: asyncio.Task[Any], seconds: float) -> bool:
    """Give a task that long, through any further cancellations, and report whether it succeeded."""
    deadline = time.monotonic() + seconds
    while not task.done() and (left := deadline - time.monotonic()) > 0:
        with contextlib.suppress(asyncio.CancelledError):
            await asyncio.wait([task], timeout=left)
    return not task.cancel() and not task.cancelled() and task.exception() is None


def ending(flow: Flow[object], failure: BaseException | None = None) -> Flow[None]:
    """Run the flow that ends a `with` block's session, turn or lease, without hiding the block's own failure."""
    try:
        yield from flow
    except IssuerError as error:
        if isinstance(error, Refused) and error.reason == "still_revoking":
            return
        message = f"the issuer was not told of the end, so it comes with the parent's or at the TTL: {error}"
        if failure is None:
            raise NotEnded(message) from error
        failure.add_note(message)


class Opening(Generic[T]):
    """A session, turn or lease that is yet to be asked for.

    `with` or `async with` opens it, and ends it however the block ends. After `open` or `aopen`,
    ending it is up to the caller.
    """

    def __init__(self, transport: Transport, begin: Flow[T], end: Callable[[T], Flow[object]]) -> None:
        self._transport, self._begin, self._end = transport, [begin], end

    def open(self) -> T:
        return self._transport.run(self._take())

    async def aopen(self) -> T:
        return await self._transport.arun(self._take(), self._end)

    def __enter__(self) -> T:
        self._opened = self.open()
        return self._opened

    def __exit__(self, kind: object, failure: BaseException | None, traceback: object) -> None:
        self._transport.run(ending(self._end(self._opened), failure))

    async def __aenter__(self) -> T:
        self._opened = await self.aopen()
        return self._opened

    async def __aexit__(self, kind: object, failure: BaseException | None, traceback: object) -> None:
        await self._transport.aend(lambda: ending(self._end(self._opened), failure))

    def _take(self) -> Flow[T]:
        if not self._begin:
            raise RuntimeError("this has been opened already; ask for another")
        return self._begin.pop()
