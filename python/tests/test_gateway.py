"""A gateway that has dpop set for api.read and api.write, and not for api.browse."""

import asyncio
import urllib.error
import urllib.request

import pytest
from conftest import Site

from jit_issuer import Client, Refused, Session


def test_each_request_is_signed_until_the_release_and_the_token_alone_is_useless(site: Site, session: Session) -> None:
    turn = session.turn().open()
    lease, sibling = turn.lease("api.read").open(), turn.lease("api.read").open()
    seen = []
    with lease.http_client(headers={"Authorization": "an SDK's own"}, event_hooks={"request": [seen.append]}) as http:
        assert [http.get("/v1/models/é x", params={"to": "1"}).text for _ in range(2)] == ["model é x"] * 2
        assert len(seen) == 2
        assert http.post("/v1/echo", json={}).json()["reason"] == "outside_grant"
        stolen = {"Authorization": "Bearer " + lease.token.reveal()}
        refused = site.http.get(lease.connection["url"] + "/v1/models", headers=stolen)
        assert refused.json()["reason"] == "invalid_dpop_proof"
        with http.stream("GET", "/v1/events") as events:
            assert next(events.iter_lines()) == "first"
        lease.release()
        assert http.get("/v1/models/a").status_code == 401
    with sibling.http_client() as http:
        assert http.get("/v1/models/a").text == "model a"


def test_a_redirect_inside_the_gateway_gets_a_proof_of_its_own(site: Site, session: Session) -> None:
    async def main() -> None:
        async with (
            session.turn() as turn,
            turn.lease("api.write") as lease,
            lease.async_http_client(follow_redirects=True) as http,
        ):
            assert (await http.post("/v1/redirect/307?to=../echo", json={"a": 1})).json() == {"a": 1}
            with pytest.raises(ValueError, match="is outside"):
                await http.post(f"/v1/redirect/307?to={site.url}/healthz", json={})

    asyncio.run(main())


@pytest.mark.parametrize("action", ["api.read", "api.browse"])
def test_nothing_is_sent_outside_the_gateways_url(site: Site, session: Session, action: str) -> None:
    with session.turn() as turn, turn.lease(action) as lease, lease.http_client(follow_redirects=True) as http:
        url = lease.connection["url"]
        assert http.get("/v1/redirect/302").text == "model small"
        elsewhere = [site.bystander + "/gateway/api/v1", site.url + "/healthz", "https" + url[4:], url + "2/v1"]
        for outside in elsewhere + [url + path for path in ("/../../healthz", "/%2e%2e/x", "/..%2fx", "/..;/x")]:
            with pytest.raises(ValueError, match="is outside"):
                http.get(outside)
            with pytest.raises(ValueError, match="is outside"):
                http.get("/v1/redirect/302", params={"to": outside})
            with pytest.raises(ValueError, match="is outside"):
                lease.headers("GET", outside)
        with pytest.raises(ValueError, match="Host header"):
            http.get("/v1/models", headers={"Host": "other.example.com"})
    assert site.http.get(site.bystander + "/count").text == "0"


def test_headers_serve_one_request_of_another_library(session: Session) -> None:
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with session.turn() as turn, turn.lease("api.read") as lease:
        url = lease.connection["url"] + "/v1/models/a?to=1"
        request = urllib.request.Request(url, headers=lease.headers("get", url))  # noqa: S310
        with opener.open(request) as reply:
            assert reply.read() == b"model a"
        with pytest.raises(urllib.error.HTTPError, match="401"):
            opener.open(request)


def test_a_lease_that_cannot_have_a_client_says_why(site: Site, session: Session) -> None:
    with session.turn() as turn, turn.lease("orders.read") as login, pytest.raises(ValueError, match="no token for"):
        login.http_client()
    with Client(site.url, bearer=True).session(**site.identities(), task="a test") as keyless:
        lease = keyless.turn().open().lease("api.read").open()
        with pytest.raises(ValueError, match="take the lease with a key"):
            lease.http_client()


def test_an_account_that_needs_connecting_gives_its_link(site: Site, client: Client, session: Session) -> None:
    turn = session.turn(intent=[{"type": "tracker.read"}]).open()
    with pytest.raises(Refused) as refused:
        turn.lease("tracker.read").open()
    assert (refused.value.reason, refused.value.connect_url) == ("account_not_connected", site.connect_url("alice"))
    with pytest.raises(Refused) as refused:
        turn.lease("api.read").open()
    assert refused.value.connect_url is None
    for name, status, link in (("bob", 200, None), ("carol", 403, site.connect_url("carol"))):
        with (
            client.session(**site.identities(name=name), task="a test") as theirs,
            theirs.turn().open().lease("tracker.read") as lease,
            lease.http_client() as http,
        ):
            reply = http.get("/v1/models/small")
            assert (reply.status_code, reply.headers.get("Gateway-Connect-Url")) == (status, link)
