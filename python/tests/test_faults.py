"""Retries and cancellation, through a proxy that spoils chosen requests to the real server."""

import asyncio
import json
import threading
from collections.abc import Callable, Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest
from conftest import Site

from jit_issuer import Client, IssuerError, Lease, NotEnded, Opening, Refused, Session, Unreachable, _flows, _transport
from jit_issuer._tools import ToolCall, lease_for, sentence

READ = ("thread.read", {"thread": "42"})
# "lost" drops the server's reply, "page" answers as a broken gateway, and any other text is a
# refusal's reason. A function runs before the server's reply is passed on.
Fault = str | Callable[[], object]


@pytest.fixture
def proxy(site: Site, monkeypatch: pytest.MonkeyPatch) -> Iterator[SimpleNamespace]:
    faults: list[Fault] = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            assert self.path.startswith(site.url + "/")
            body = self.rfile.read(int(self.headers["Content-Length"]))
            fault = faults.pop(0) if faults else lambda: None
            status, text = 503, b"<html>" if fault == "page" else json.dumps({"reason": str(fault)}).encode()
            if callable(fault) or fault == "lost":
                reply = site.http.post(self.path, content=body, headers=dict(self.headers))
                status, text = reply.status_code, reply.content
                if not callable(fault):
                    return
                fault()
            self.send_response(status)
            self.end_headers()
            self.wfile.write(text)

    monkeypatch.setattr(_flows.Pause, "__init__", lambda self, _: object.__setattr__(self, "seconds", 0))
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.005], daemon=True).start()
        yield SimpleNamespace(url=f"http://127.0.0.1:{server.server_port}", faults=faults)
        server.shutdown()


def start(site: Site, proxy: SimpleNamespace, bearer: bool = False) -> tuple[Session, Callable[[], list[str]]]:
    """Return a session behind the proxy, and a way to see its leases' states without it."""
    client = Client(site.url, proxy=proxy.url, bearer=bearer)
    session = client.session(**site.identities(), task="a test").open()
    direct = Client(site.url, key=client._transport.key, bearer=bearer).resume_session(session.token)
    return session, lambda: [lease["state"] for lease in direct.status()["leases"]]


@pytest.mark.parametrize("open_it", [Opening.open, lambda opening: asyncio.run(opening.aopen())], ids=["sync", "async"])
@pytest.mark.parametrize(
    ("bearer", "faults", "failure", "leases"),
    [
        (False, ["lost", "lost"], None, ["active"]),
        (False, ["overloaded", "rate_limited"], None, ["active"]),
        (False, ["in_progress"] * 5, None, ["active"]),
        (False, ["unavailable", "page"], None, ["active"]),
        (False, ["overloaded"] * 3, "overloaded", []),
        (False, ["backend_unavailable"], "backend_unavailable", []),
        (False, ["page"] * 3, "unreachable", []),
        (True, ["lost"], "unreachable", ["active"]),
        (True, ["unavailable"], "unavailable", []),
    ],
)
def test_an_exchange_is_repeated_only_where_that_is_safe(
    site: Site,
    proxy: SimpleNamespace,
    open_it: Callable[[Opening], Lease],
    bearer: bool,
    faults: list[Fault],
    failure: str | None,
    leases: list[str],
) -> None:
    session, states = start(site, proxy, bearer)
    turn = session.turn().open()
    proxy.faults.extend(faults)
    try:
        assert site.active(open_it(turn.lease(*READ)))
        got = None
    except IssuerError as error:
        got = getattr(error, "reason", "unreachable")
    assert (got, states(), proxy.faults) == (failure, leases, [])


def test_a_lost_reply_opens_no_second_turn_or_session(site: Site, proxy: SimpleNamespace) -> None:
    session, _ = start(site, proxy)
    proxy.faults.append("lost")
    assert session.turn().open().number == 1
    proxy.faults.append("lost")
    with pytest.raises(Unreachable):
        start(site, proxy)


def test_a_request_for_a_turn_that_another_overtakes_gets_a_turn_of_its_own(
    site: Site, proxy: SimpleNamespace, monkeypatch: pytest.MonkeyPatch
) -> None:
    session, _ = start(site, proxy)
    post, numbers = site.http.post, []

    def late(*args: object, **options: object) -> object:
        monkeypatch.setattr(site.http, "post", post)
        numbers.append(session.turn().open().number)
        return post(*args, **options)

    monkeypatch.setattr(site.http, "post", late)
    numbers.append(session.turn().open().number)
    assert numbers == [1, 2]


def test_a_cancelled_exchange_releases_its_lease(
    site: Site, proxy: SimpleNamespace, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setattr(_transport, "_CANCEL_GRACE_SECONDS", 60)
    session, states = start(site, proxy)
    turn = session.turn().open()

    async def main() -> None:
        loop, asking = asyncio.get_running_loop(), asyncio.create_task(turn.lease(*READ).aopen())
        proxy.faults.append(lambda: loop.call_soon_threadsafe(asking.cancel))
        with pytest.raises(asyncio.CancelledError):
            await asking

    asyncio.run(main())
    assert states() == ["ended"]


def test_a_failed_release_is_reported_and_hides_nothing(
    site: Site, proxy: SimpleNamespace, caplog: pytest.LogCaptureFixture
) -> None:
    turn = start(site, proxy)[0].turn().open()
    with turn.lease(*READ):
        proxy.faults.append("still_revoking")
    with pytest.raises(NotEnded), turn.lease(*READ):
        proxy.faults.extend(["page"] * 3)
    with pytest.raises(KeyError, match="not told of the end"), turn.lease(*READ):  # noqa: PT012
        proxy.faults.extend(["page"] * 3)
        raise KeyError

    def tool() -> str:
        lease_for(*READ)
        proxy.faults.extend(["page"] * 3)
        return "done"

    assert ToolCall(turn, "c").run(tool) == "done"
    assert "not told of the end" in caplog.text


def test_an_unreachable_issuer_stops_the_tool_with_a_sentence(site: Site, proxy: SimpleNamespace) -> None:
    turn = start(site, proxy)[0].turn().open()
    proxy.faults.extend(["page"] * 3)
    assert "cannot be reached" in sentence(ToolCall(turn, "c").run(lambda: lease_for(*READ)))
    assert ToolCall(turn, "c").run(lambda: site.active(lease_for(*READ))) is True


def test_a_session_outwaits_a_revocation_and_an_end_outwaits_a_rate(site: Site, proxy: SimpleNamespace) -> None:
    proxy.faults.append("blocked")
    with pytest.raises(Refused):
        start(site, proxy)
    proxy.faults.append("in_progress")
    session, _ = start(site, proxy)
    proxy.faults.append("rate_limited")
    assert session.complete()["settled"]
    assert not proxy.faults
