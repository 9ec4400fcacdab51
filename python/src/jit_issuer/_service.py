"""Sends a lease's token, with a proof where one is needed, to the lease's service and nowhere else."""

import re
from collections.abc import Callable, Mapping

import httpx

from ._flows import Json
from ._secret import Secret
from ._transport import Transport

# Replies may stream, and be slow to start.
_TIMEOUT = httpx.Timeout(90.0)


class Service:
    """The HTTP service that takes a lease's token."""

    def __init__(self, transport: Transport, token: Secret | None, connection: Mapping[str, str]) -> None:
        if token is None or not connection.get("url", "").startswith(("http://", "https://")):
            raise ValueError(
                "this lease has no token for an HTTP service; use its credential with that backend's client"
            )
        needs_proof = connection.get("scheme") == "DPoP"
        if needs_proof and transport.key is None:
            raise ValueError("this lease's gateway has dpop set; take the lease with a key, and not as a bearer")
        self._transport, self._token, self._base = transport, token, httpx.URL(connection["url"])
        self._key = transport.key if needs_proof else None

    def headers(self, method: str, url: httpx.URL) -> dict[str, str]:
        address = f"{url.scheme}://{url.netloc.decode()}{_raw_path(url)}"
        if not self._covers(url):
            raise ValueError(f"{address} is outside {self._base}, so it is not sent the lease's token")
        if self._key is None:
            return {"Authorization": "Bearer " + self._token.reveal()}
        proof = self._key._proof(method.upper(), address, self._token)
        return {"Authorization": "DPoP " + self._token.reveal(), "DPoP": proof}

    def client_options(self, options: Json, sign: Callable[[httpx.Request], object]) -> Json:
        """Sign in the last request hook. Unlike an `httpx.Auth`, a hook also runs for each redirect."""
        hooks = options.get("event_hooks") or {}
        hooks = {**hooks, "request": [*hooks.get("request", ()), sign]}
        return {"base_url": self._base, "timeout": _TIMEOUT, **self._transport.options, **options, "event_hooks": hooks}

    def sign(self, request: httpx.Request) -> None:
        if request.headers.get("Host", "").lower() != request.url.netloc.decode():
            raise ValueError(f"the Host header is outside {self._base}, so it is not sent the lease's token")
        request.headers.update(self.headers(request.method, request.url))

    async def asign(self, request: httpx.Request) -> None:
        self.sign(request)

    def _covers(self, url: httpx.URL) -> bool:
        """Refuse ".." in any spelling that a server on the way might resolve."""
        return (
            (url.scheme, url.host, url.port) == (self._base.scheme, self._base.host, self._base.port)
            and (_raw_path(url) + "/").startswith(_raw_path(self._base).rstrip("/") + "/")
            and ".." not in re.split(r"[/\\;]", url.path)
        )


def _raw_path(url: httpx.URL) -> str:
    return url.raw_path.decode().partition("?")[0]
