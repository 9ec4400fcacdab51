import asyncio
import ssl
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from conftest import Site
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa

import jit_issuer
from jit_issuer import Call, Client, Key, Opening, Refused, Session, Turn, Unreachable

READ = ("thread.read", {"thread": "42"})


def reason(opening: Opening) -> str:
    with pytest.raises(Refused) as refused:
        opening.open()
    return refused.value.reason


def test_the_installed_wheel_is_typed() -> None:
    package = Path(jit_issuer.__file__).parent
    assert package.parent.name == "site-packages"
    assert (package / "py.typed").exists()


def test_the_manual(site: Site, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("ISSUER_URL", site.url)
    monkeypatch.setenv("PRINCIPAL_JWT", site.identities()["principal_token"].reveal())
    monkeypatch.setenv("AGENT_JWT", site.agent().reveal())
    site.check_manual("The Python client")


def test_each_block_ends_what_it_holds_when_it_raises(site: Site, client: Client) -> None:
    with pytest.raises(KeyError), client.session(**site.identities(), task="a test") as session:  # noqa: PT012
        with pytest.raises(KeyError), session.turn() as turn:  # noqa: PT012
            sibling = turn.lease(*READ).open()
            with pytest.raises(KeyError), turn.lease(*READ) as lease:  # noqa: PT012
                assert site.active(lease)
                raise KeyError
            assert (site.active(lease), site.active(sibling)) == (False, True)
            raise KeyError
        assert not site.active(sibling)
        last = session.turn().open().lease(*READ).open()
        assert site.active(last)
        raise KeyError
    assert not site.active(last)
    assert session.status()["state"] == "ended"


def test_cancellation_ends_every_block_even_if_repeated(site: Site, client: Client) -> None:
    held = []

    async def task(ready: asyncio.Event) -> None:
        async with (
            client.session(**site.identities(), task="a test") as session,
            session.turn() as turn,
            turn.lease(*READ) as lease,
        ):
            held.extend([session, lease])
            ready.set()
            await asyncio.Future()

    async def main() -> None:
        running = asyncio.create_task(task(ready := asyncio.Event()))
        await ready.wait()
        assert site.active(held[1])
        while running.cancel():  # noqa: ASYNC110
            await asyncio.sleep(0)
        assert running.cancelled()

    asyncio.run(main())
    status = asyncio.run(held[0].astatus())  # Another event loop, with the same client.
    assert (status["state"], status["leases"][0]["end_reason"]) == ("ended", "released")
    assert not site.active(held[1])


def test_one_call_gets_one_lease(turn: Turn) -> None:
    first = turn.lease(*READ, call_id="c", ttl=timedelta(seconds=40)).open()
    assert first.expires_at <= datetime.now(UTC) + timedelta(seconds=40)
    assert turn.lease(*READ, call_id="c").open().id == first.id
    first.release()
    assert reason(turn.lease(*READ, call_id="c")) == "already_used"
    assert turn.lease(*READ).open().id != first.id


def test_limits_and_policy(site: Site, client: Client, session: Session) -> None:
    assert reason(session.turn(intent=[]).open().lease(*READ)) == "outside_intent"
    turn = session.turn(intent=[{"type": "thread.read"}]).open()
    assert [action["name"] for action in turn.actions()] == ["thread.read"]
    assert asyncio.run(turn.aactions()) == turn.actions()
    text = 'é "&=+ %41'
    with turn.lease("thread.read", {"thread": text}) as lease:
        site.read(text, lease.token.reveal())
    with client.session(**site.identities("sales"), task="a test") as other, other.turn() as turn:
        assert reason(turn.lease(*READ)) == "policy_denied"


def test_children_only_narrow_and_end_with_the_turn(site: Site, turn: Turn) -> None:
    def child(thread: str) -> Opening[Session]:
        return turn.child(
            agent_token=site.agent("helper"), task="a part", scope=[{"type": "thread.read", "args": {"thread": thread}}]
        )

    survivor = child("7").open().turn().open()
    kept = survivor.lease("thread.read", {"thread": "7"}).open()
    assert site.introspect(kept.token.reveal())["act"] == {"sub": "bots:helper", "act": {"sub": "bots:mailbot"}}
    assert reason(survivor.lease(*READ)) == "outside_scope"

    async def work(thread: str) -> None:
        async with child(thread) as session:
            lease = await (await session.turn().aopen()).lease("thread.read", {"thread": thread}).aopen()
            assert site.active(lease)
        assert not site.active(lease)

    async def main() -> None:
        await asyncio.gather(*map(work, "123"))

    asyncio.run(main())
    assert site.active(kept)
    turn.end()
    assert not site.active(kept)


def test_three_holders(site: Site, client: Client, session: Session) -> None:
    loop, sandbox = Client(site.url), Client(site.url)
    with session.turn(holder=loop.thumbprint) as handed:
        assert reason(handed.lease(*READ)) == "invalid_dpop_proof"
        turn = loop.resume_turn(handed.token)
        token = turn.action_token(*READ, holder=sandbox.thumbprint)
        assert reason(loop.redeem(token)) == "invalid_dpop_proof"
        with sandbox.redeem(token) as lease:
            assert site.active(lease)
        kept = sandbox.redeem(asyncio.run(turn.aaction_token(*READ, holder=sandbox.thumbprint))).open()
        assert (site.active(lease), site.active(kept)) == (False, True)
    assert not site.active(kept)
    for wrong in (session.token, token, kept.token, "a.b.c", ""):
        with pytest.raises(ValueError, match="turn tokens"):
            loop.resume_turn(wrong)
    resumed = client.resume_session(session.token)
    assert [resumed.turn().open().number, resumed.turn().open().number, session.turn().open().number] == [2, 3, 4]


@pytest.mark.parametrize("bearer", [False, True])
def test_from_environment(site: Site, tmp_path: Path, monkeypatch: pytest.MonkeyPatch, bearer: bool) -> None:
    key, key_file, token_file = Key(), tmp_path / "key", tmp_path / "token"
    session = Client(site.url, bearer=bearer).session(**site.identities(), task="a test").open()
    token = session.turn(holder=None if bearer else key.thumbprint).open().token
    token_file.write_bytes(f"\ufeff{token.reveal()}\r\n".encode())
    monkeypatch.setenv("ISSUER_URL", site.url + "/")
    with pytest.raises(ValueError, match="ISSUER_TURN_TOKEN_FILE is not set"):
        Turn.from_environment()
    monkeypatch.setenv("ISSUER_TURN_TOKEN_FILE", str(token_file))
    if not bearer:
        with pytest.raises(ValueError, match="set ISSUER_KEY_FILE"):
            Turn.from_environment()
        key.save(key_file)
        assert key_file.stat().st_mode & 0o777 == 0o600
        key_file.write_bytes(b"\xef\xbb\xbf" + key_file.read_bytes().replace(b"\n", b"\r\n"))
        monkeypatch.setenv("ISSUER_KEY_FILE", str(key_file))
    turn = Turn.from_environment()
    assert site.active(lease := turn.lease(*READ).open())
    assert turn.end()["leases"][0]["state"] == "ended"
    assert not site.active(lease)


def test_every_kind_of_key_is_accepted_and_named_as_the_server_names_it(site: Site, session: Session) -> None:
    for private in (
        ec.generate_private_key(ec.SECP384R1()),
        ed25519.Ed25519PrivateKey.generate(),
        rsa.generate_private_key(65537, 2048),
    ):
        holder = Client(site.url, key=Key(private))
        with session.turn(holder=holder.thumbprint) as turn, holder.resume_turn(turn.token).lease(*READ) as lease:
            assert site.active(lease)
    with pytest.raises(ValueError, match="must be P-256"):
        Key(ec.generate_private_key(ec.SECP521R1()))
    with pytest.raises(ValueError, match="private key in PEM"):
        Key.load(site.folder / "key.json")


def test_approvals(site: Site, turn: Turn) -> None:
    with turn.lease("thread.forward", {"thread": "42"}, call_id="yes") as lease:
        assert site.active(lease)
    assert reason(turn.lease("thread.forward", {"thread": "13"}, call_id="no")) == "approval_denied"
    assert site.approvals == [
        Call("thread.forward", {"thread": "42"}, "yes"),
        Call("thread.forward", {"thread": "13"}, "no"),
    ]


def test_a_wait_for_approval_can_be_cancelled_and_taken_up_again(site: Site) -> None:
    async def main() -> None:
        asked = asyncio.Queue()
        async with (
            Client(site.url, on_approval=lambda *told: asked.put(told)) as client,
            client.session(**site.identities(), task="a test") as session,
            session.turn() as turn,
        ):
            waiting = asyncio.create_task(turn.lease("thread.forward", {"thread": "42"}, call_id="c").aopen())
            first = await asked.get()
            waiting.cancel()
            with pytest.raises(asyncio.CancelledError):
                await waiting
            waiting = asyncio.create_task(turn.lease("thread.forward", {"thread": "42"}, call_id="c").aopen())
            assert await asked.get() == first
            assert (await session.astatus())["leases"] == []
            site.decide(*first)
            assert site.active(await waiting)

    asyncio.run(main())


@pytest.mark.parametrize(
    ("url", "fault"),
    [
        ("", "not a URL"),
        ("localhost:8400", "not a URL"),
        ("https://a:b@example.com", "password"),
        ("http://example.com", "plain HTTP"),
    ],
)
def test_bad_urls(url: str, fault: str) -> None:
    with pytest.raises(ValueError, match=fault):
        Client(url)


def test_a_certificate_is_checked_against_the_given_ca(site: Site) -> None:
    trusting = ssl.create_default_context(cafile=site.folder / "stranger.pem")
    for context, fault in ((None, "CERTIFICATE_VERIFY_FAILED"), (trusting, "answered 404, and not as an issuer")):
        with pytest.raises(Unreachable, match=fault):
            Client(site.stranger, ssl_context=context).session(**site.identities(), task="a test").open()
