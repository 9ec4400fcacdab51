"""The principal's consent, by a callback and by a front end that polls."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from conftest import Site

from jit_issuer import Answer, Call, Client, Question, Refused

ASK = [{"type": "thread.read", "ask": True}, {"type": "thread.forward", "ask": True}, {"type": "orders.read"}]
THREAD = {"thread": "42"}


def test_the_manual(site: Site) -> None:
    with Client(site.url) as client:
        site.check_manual("Consent", client=client)


def test_on_ask_answers_for_the_session_and_its_children(site: Site) -> None:
    answers, asked = [Answer.NO, Answer.ONCE, Answer.FOR_TURN], []

    def on_ask(question: Question) -> Answer:
        asked.append(question)
        return answers.pop(0)

    with Client(site.url) as client, client.session(**site.identities(), task="a", scope=ASK, on_ask=on_ask) as session:
        turn = session.turn().open()
        with pytest.raises(Refused, match="said no"):
            turn.lease("thread.read", THREAD, command="mail \udcff" + "é" * 1000, tool_call_id="t1").open()
        child = turn.child(agent_token=site.agent("sub"), task="a part").open().turn().open()
        for asker in (turn, child, turn):
            with asker.lease("thread.read", THREAD) as lease:
                assert lease.consented
                assert site.active(lease)
        assert not turn.lease("orders.read").open().consented
        with pytest.raises(ValueError, match="on_ask"):
            session.turn(holder=Client(site.url).thumbprint)
    assert [question.agent for question in asked] == ["bots:mailbot", "bots:mailbot", "bots:sub"]
    assert (asked[0].grant["args"], asked[0].backend, asked[0].tool_call_id) == (THREAD, "mail", "t1")
    assert asked[0].command == "mail ?" + "é" * 507 + "…"


def test_parallel_calls_are_settled_by_one_yes_for_the_turn(site: Site) -> None:
    async def main() -> None:
        waiting, asked = asyncio.Barrier(3), []

        async def on_ask(question: Question) -> Answer:
            asked.append(question)
            return Answer.FOR_TURN

        async with (
            Client(site.url, on_approval=lambda *_: waiting.wait()) as client,
            client.session(**site.identities(), task="a test", scope=ASK, on_ask=on_ask) as session,
            session.turn() as turn,
        ):
            leases = await asyncio.gather(*(turn.lease("thread.read", THREAD).aopen() for _ in range(3)))
            assert all(map(site.active, leases))
        assert len(asked) == 1

    asyncio.run(main())


def test_a_callback_that_fails_gives_no_yes_and_blocks_no_later_question(site: Site) -> None:
    results = [lambda: True, lambda: 1 / 0, lambda: Answer.ONCE]
    with (
        Client(site.url) as client,
        client.session(**site.identities(), task="a test", scope=ASK, on_ask=lambda _: results.pop(0)()) as session,
        session.turn() as turn,
    ):
        failures = []  # Their tracebacks keep the flows from being collected.
        for kind in (ValueError, ZeroDivisionError):
            with pytest.raises(kind) as failure:
                turn.lease("thread.read", THREAD).open()
            failures.append(failure)
        assert session.status()["leases"] == []
        assert site.active(turn.lease("thread.read", THREAD).open())


def test_a_call_may_need_a_consent_and_then_an_approval(site: Site) -> None:
    told = []

    def on_approval(call: Call, waits_for: str) -> None:
        told.append(waits_for)
        if len(told) == 2:
            site.decide(call, waits_for)

    with (
        Client(site.url, on_approval=on_approval) as client,
        client.session(**site.identities(), task="a test", scope=ASK, on_ask=lambda _: Answer.ONCE) as session,
    ):
        assert site.active(session.turn().open().lease("thread.forward", THREAD).open())
    assert len(set(told)) == 2


def test_a_front_end_polls_answers_and_withdraws(site: Site) -> None:
    with (
        ThreadPoolExecutor() as pool,
        Client(site.url) as front,
        Client(site.url) as agent,
        front.session(**site.identities(), task="a test", scope=ASK) as session,
    ):
        turn = agent.resume_turn(session.turn(holder=agent.thumbprint).open().token)
        assert session.questions() == []
        call = pool.submit(turn.lease("thread.read", THREAD).open)
        (question,) = session.questions("1m")
        asyncio.run(session.aanswer(question.id, Answer.FOR_TURN))
        lease = call.result()
        session.withdraw(question.id)
        assert site.active(lease)

        call = pool.submit(turn.lease("thread.read", THREAD).open)
        (question,) = asyncio.run(session.aquestions("1m"))
        asyncio.run(session.awithdraw(question.id))
        with pytest.raises(Refused, match="withdrew"):
            call.result()
        with pytest.raises(Refused, match="cancelled already"):
            session.answer(question.id, Answer.ONCE)


def test_a_question_about_an_mcp_tool_has_its_input(site: Site) -> None:
    scope = [{"type": "api.browse", "ask": True}]
    call = {"name": "api_browse", "arguments": {"to": "bob"}}
    with (
        Client(site.url, bearer=True) as client,
        client.session(**site.identities(), task="a", scope=scope) as session,
        ThreadPoolExecutor() as pool,
    ):
        token = session.turn().open().token.reveal()
        reply = pool.submit(
            httpx.post,
            site.url + "/mcp",
            json={"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": call},
            headers={"Authorization": f"Bearer {token}", "Accept": "application/json, text/event-stream"},
            timeout=60,
            trust_env=False,
        )
        [question] = session.questions(wait="60s")
        assert (question.tool, question.input) == ("api_browse", '{"to":"bob"}')
        session.answer(question.id, Answer.NO)
        assert "said no" in reply.result().text
