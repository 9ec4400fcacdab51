"""A call, and the credential that it is given."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import httpx

from . import _flows
from ._flows import Flow, Json
from ._secret import InMemoryOnly, Secret
from ._service import Service
from ._transport import Transport

# How long the issuer may wait for a revocation before it answers: enough for a database login or a GitHub token.
_RELEASE_WAIT = "1s"
_PUBLIC_FIELDS = ("username", "access_key_id")


@dataclass(frozen=True)
class Call:
    """One tool call, as an approval callback is told of it."""

    action: str
    args: Mapping[str, Any]
    id: str


class Lease(InMemoryOnly):
    """A credential for one call. It prints without its secrets.

    `credential` holds every field that the backend gave, each as a `Secret`. Those of the built-in
    backends are also attributes: `token`; or `username` and `password`; or `access_key_id`,
    `secret_access_key` and `session_token`. `connection` says where to use it, as far as the issuer
    knows. The issuer revokes it at `expires_at`, and it dies unaided at `valid_until`. After a
    release, `caveat` is None, or says why the credential may still work. `consented` is true
    if it rests on the principal's yes.
    """

    token: Secret
    username: str
    password: Secret
    access_key_id: str
    secret_access_key: Secret
    session_token: Secret

    def __init__(self, transport: Transport, call: Call, reply: Json) -> None:
        self.id: str = reply["lease_id"]
        self.backend_type: str = reply.get("backend_type", "")
        self.connection: Mapping[str, str] = reply.get("connection", {})
        self.expires_at = datetime.fromisoformat(reply["expires_at"])
        self.valid_until = datetime.fromisoformat(reply["valid_until"])
        self.caveat: str | None = None
        self.consented = "consent_id" in reply
        self._transport, self._call, self._access_token = transport, call, Secret(reply["access_token"])
        self.credential: Mapping[str, Secret] = {name: Secret(text) for name, text in reply["credential"].items()}
        for name, value in self.credential.items():
            if name in Lease.__annotations__:
                setattr(self, name, value.reveal() if name in _PUBLIC_FIELDS else value)

    def release(self) -> None:
        """Give the credential up. On return it no longer works, unless `caveat` says otherwise.

        After the refusal `still_revoking`, the issuer keeps trying.
        """
        self._transport.run(self._release())

    async def arelease(self) -> None:
        await self._transport.aend(self._release)

    def http_client(self, **options: Any) -> httpx.Client:
        """Return a client for the service at `connection["url"]`, which is its base URL. `options` are httpx's.

        It sends the token, with a new proof if the service is a gateway that has dpop set. A request
        or a redirect that leads outside that URL raises ValueError, unsent. Close it after use.
        """
        service = self._service()
        return httpx.Client(**service.client_options(options, service.sign))

    def async_http_client(self, **options: Any) -> httpx.AsyncClient:
        service = self._service()
        return httpx.AsyncClient(**service.client_options(options, service.asign))

    def headers(self, method: str, url: str) -> dict[str, str]:
        """Return the headers of one request, for another HTTP library. Have that follow no redirect.

        They hold the token. A URL outside `connection["url"]` raises ValueError.
        """
        return self._service().headers(method, httpx.URL(url))

    def __repr__(self) -> str:
        return f"<Lease {self.id} of a {self.backend_type} backend>"

    def _release(self) -> Flow[Json]:
        reply = yield from _flows.end(_flows.REVOKE_PATH, form={"token": self._access_token, "wait": _RELEASE_WAIT})
        self.caveat = reply.get("caveat")
        return reply

    def _service(self) -> Service:
        return Service(self._transport, self.credential.get("token"), self.connection)

    def _secrets(self) -> list[Secret]:
        return [self._access_token, *(value for name, value in self.credential.items() if name not in _PUBLIC_FIELDS)]
