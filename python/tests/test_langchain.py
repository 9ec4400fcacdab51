"""Real agents and graphs, with a scripted model."""

import asyncio
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Self

import pytest
from conftest import Site
from langchain.agents import create_agent
from langchain.tools import ToolRuntime, tool
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.errors import GraphInterrupt
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from langgraph.types import Command, interrupt

from jit_issuer import Answer, Client, Lease, Session, ToolFailed, Turn, _tools, alease_for, lease_for
from jit_issuer._flows import REVOKE_PATH, Request
from jit_issuer.langchain import IssuerMiddleware

CONFIG = {"configurable": {"thread_id": "1"}}
ASK = [{"type": "thread.read", "ask": True}, {"type": "orders.read"}]


class Scripted(BaseChatModel):
    """Makes each round of tool calls, and then repeats the last result."""

    rounds: list[list[dict[str, Any]]]
    inputs: list[Any]

    @property
    def _llm_type(self) -> str:
        return "scripted"

    def bind_tools(self, *args: Any, **kwargs: Any) -> Self:
        return self

    def _generate(self, messages: list[BaseMessage], *args: Any, **kwargs: Any) -> ChatResult:
        self.inputs.append(messages)
        reply = AIMessage("", tool_calls=self.rounds.pop(0)) if self.rounds else AIMessage(messages[-1].content)
        return ChatResult(generations=[ChatGeneration(message=reply)])


def call(name: str, call_id: str, **args: str) -> dict[str, Any]:
    return {"name": name, "id": call_id, "args": args}


class Run:
    """One conversation, which fails the test if a credential is in a checkpoint or a model's input."""

    def __init__(self, shape: str, mode: str, turn: Turn) -> None:
        self.shape, self.mode, self.turn = shape, mode, turn
        self.leases: list[Lease] = []
        self.saver, self.middleware = InMemorySaver(), IssuerMiddleware()
        self.drive = asyncio.run  # It cancels the calls that still run at an interrupt.

    def lease(self, action: str, **args: str) -> Lease:
        self.leases.append(lease := lease_for(action, args))
        return lease

    def start(
        self, tools: list[Callable[..., Any]], *rounds: list[dict[str, Any]], **node_options: Any
    ) -> dict[str, Any]:
        self.model, middleware = Scripted(rounds=list(rounds), inputs=[]), self.middleware
        if self.shape == "agent":
            self.graph = create_agent(self.model, tools, middleware=[middleware], checkpointer=self.saver)
        else:
            node = ToolNode(
                tools,
                wrap_tool_call=middleware.wrap_tool_call,
                awrap_tool_call=middleware.awrap_tool_call,
                **node_options,
            )
            graph = StateGraph(MessagesState).add_node("tools", node)
            graph.add_node("model", lambda state: {"messages": self.model.invoke(state["messages"])})
            graph.add_edge(START, "model").add_edge("tools", "model").add_conditional_edges("model", tools_condition)
            self.graph = graph.compile(checkpointer=self.saver)
        return self.send({"messages": "Go."})

    def send(self, given: object) -> dict[str, Any]:
        try:
            if self.mode == "sync":
                return self.graph.invoke(given, CONFIG, context=self.turn)
            return self.drive(self.graph.ainvoke(given, CONFIG, context=self.turn))
        finally:
            stored = repr((self.saver.storage, self.saver.writes, self.saver.blobs))
            assert "Go." in stored
            for lease in self.leases:
                for secret in lease._secrets():
                    assert secret.reveal()[-20:] not in stored + repr(self.model.inputs)

    def results(self) -> dict[str, str]:
        return {m.tool_call_id: m.content for m in self.model.inputs[-1] if isinstance(m, ToolMessage)}


@pytest.fixture(params=["agent sync", "agent async", "node sync", "node async"])
def run(request: pytest.FixtureRequest, turn: Turn) -> Run:
    return Run(*request.param.split(), turn)


def leases(session: Session) -> list[tuple[str, str]]:
    return sorted((lease["call_id"], lease.get("end_reason", "live")) for lease in session.status()["leases"])


def test_the_manual(site: Site, client: Client) -> None:
    model = Scripted(rounds=[[call("read_thread", "a", thread="42")]], inputs=[])
    site.check_manual("LangChain and LangGraph", client=client, model=model)


def test_parallel_calls_get_a_lease_each_and_a_denial_is_a_sentence(site: Site, session: Session, run: Run) -> None:
    together = threading.Barrier(2, timeout=60)

    def read(thread: str) -> str:
        """Read."""
        lease = run.lease("thread.read", thread=thread)
        together.wait()
        return site.read(thread, lease.token.reveal())

    def contacts() -> str:
        """List."""
        return run.lease("contacts.read").id

    run.start([read, contacts], [call("read", "a", thread="1"), call("read", "b", thread="2"), call("contacts", "c")])
    results = run.results()
    assert results.pop("c").startswith("contacts.read is outside this turn's intent")
    assert results == {"a": "Thread 1 says hello.", "b": "Thread 2 says hello."}
    assert leases(session) == [("a", "released"), ("b", "released")]
    assert not any(map(site.active, run.leases))


def test_a_node_that_handles_errors_still_gives_the_bare_sentence(turn: Turn) -> None:
    def contacts() -> str:
        """List."""
        return lease_for("contacts.read").id

    run = Run("node", "sync", turn)
    run.start([contacts], [call("contacts", "c")], handle_tool_errors=True)
    assert run.results()["c"].startswith("contacts.read is outside")


def test_a_returned_credential_is_redacted(run: Run) -> None:
    @tool(response_format="content_and_artifact")
    def orders() -> tuple[object, object]:
        """Query."""
        lease = run.lease("orders.read")
        return {"password": lease.password.reveal()}, [lease, lease.password, Exception(lease.password.reveal())]

    def steer(runtime: ToolRuntime[Turn]) -> Command:
        """Update the state."""
        token = run.lease("thread.read", thread="1").token.reveal()
        return Command(update={"messages": [ToolMessage(f"sent {token}", tool_call_id=runtime.tool_call_id)]})

    run.start([orders, steer], [call("orders", "a"), call("steer", "b")])
    assert run.results() == {"a": '{"password": "[redacted]"}', "b": "sent [redacted]"}


def test_a_raised_credential_is_redacted(session: Session, run: Run) -> None:
    def orders() -> str:
        """Query."""
        raise ConnectionError("cannot log in with " + run.lease("orders.read").password.reveal())

    with pytest.raises(ToolFailed, match=r"ConnectionError: cannot log in with \[redacted\]"):
        run.start([orders], [call("orders", "a")])
    assert leases(session) == [("a", "released")]


def test_an_interrupt_costs_no_second_lease_approval_or_effect(site: Site, session: Session, run: Run) -> None:
    sent = []

    def forward(thread: str) -> str:
        """Forward. Thread 2 waits for the other call to end, and then asks."""
        deadline = time.monotonic() + 60
        while thread == "2" and ("a", "released") not in leases(session):
            assert time.monotonic() < deadline
            time.sleep(0.01)
        lease = run.lease("thread.forward", thread=thread)
        if thread == "2":
            interrupt(f"Send with {lease.token.reveal()}?")
        assert site.active(lease)
        sent.append(thread)
        return f"Sent {thread}."

    paused = run.start([forward], [call("forward", "a", thread="1"), call("forward", "b", thread="2")])
    assert paused["__interrupt__"][0].value == "Send with [redacted]?"
    assert leases(session) == [("a", "released"), ("b", "live")]
    run.send(Command(resume="yes"))
    assert run.results() == {"a": "Sent 1.", "b": "Sent 2."}
    assert (sent, [asked.id for asked in site.approvals]) == (["1", "2"], ["a", "b"])
    assert leases(session) == [("a", "released"), ("b", "released")]


def test_an_interrupt_before_the_lease_leaves_nothing_live(site: Site, session: Session, run: Run) -> None:
    def read(thread: str) -> str:
        """Ask, then read."""
        interrupt("Read it?")
        return site.read(thread, run.lease("thread.read", thread=thread).token.reveal())

    run.start([read], [call("read", "a", thread="1")])
    assert leases(session) == []
    run.send(Command(resume="yes"))
    assert run.results() == {"a": "Thread 1 says hello."}


def test_a_lease_that_ended_during_the_interrupt_is_not_replaced(session: Session, run: Run) -> None:
    def read(thread: str) -> str:
        """Read, once agreed."""
        run.lease("thread.read", thread=thread)
        return interrupt("Read it?")

    run.start([read], [call("read", "a", thread="1")])
    run.leases[0].release()
    run.send(Command(resume="yes"))
    assert "make a new tool call only if" in run.results()["a"]
    assert leases(session) == [("a", "released")]


def test_a_finished_result_is_repeated_though_the_tool_catches_the_refusal(session: Session, run: Run) -> None:
    def read() -> str:
        """Read."""
        try:
            return run.lease("thread.read", thread="1").id
        except Exception:
            return "It failed."

    def ask() -> str:
        """Ask, once the other call has ended."""
        deadline = time.monotonic() + 60
        while ("a", "released") not in leases(session):
            assert time.monotonic() < deadline
            time.sleep(0.01)
        return interrupt("Go on?")

    run.start([read, ask], [call("read", "a"), call("ask", "b")])
    run.send(Command(resume="yes"))
    assert run.results() == {"a": run.leases[0].id, "b": "yes"}


@pytest.mark.parametrize("run", ["node async"], indirect=True)
@pytest.mark.parametrize("arrives", [True, False], ids=["no reply yet", "not sent yet"])
def test_a_call_interrupted_during_its_release_is_not_run_again(
    session: Session, run: Run, monkeypatch: pytest.MonkeyPatch, arrives: bool
) -> None:
    send, releasing, never, sent = run.turn._transport._asend, threading.Event(), asyncio.Event(), []

    async def hold_the_first_release(request: Request) -> object:
        if request.path != REVOKE_PATH or releasing.is_set():
            return await send(request)
        if arrives:
            await send(request)
        releasing.set()
        return await never.wait()

    def forward() -> str:
        """Forward."""
        sent.append(run.lease("thread.read", thread="1").token.reveal())
        return f"Sent with {sent[-1]}."

    def ask() -> str:
        """Ask, once the other call is being released."""
        assert releasing.wait(60)
        return interrupt("Go on?")

    monkeypatch.setattr(run.turn._transport, "_asend", hold_the_first_release)
    run.start([forward, ask], [call("forward", "a"), call("ask", "b")])
    assert leases(session) == [("a", "released")]
    run.send(Command(resume="yes"))
    assert run.results() == {"a": "Sent with [redacted].", "b": "yes"}
    assert len(sent) == 1


@pytest.mark.parametrize("run", ["node async"], indirect=True)
@pytest.mark.parametrize(
    ("first_run", "told"), [("returns", "Sent."), ("interrupts", "Sent."), ("hangs", "may have taken effect")]
)
def test_a_call_that_still_runs_at_the_resume_takes_effect_once(
    session: Session, run: Run, monkeypatch: pytest.MonkeyPatch, first_run: str, told: str
) -> None:
    leased, go_on, sent, claim = asyncio.Event(), asyncio.Event(), [], _tools.ToolCall.claim

    def claim_and_let_the_first_run_go_on(call: _tools.ToolCall, lease: Lease) -> object:
        if leased.is_set() and first_run != "hangs":
            go_on.set()
        return claim(call, lease)

    async def forward() -> str:
        """Forward. The first run waits until the second wants its lease."""
        lease = await alease_for("thread.read", {"thread": "1"})
        if not leased.is_set():
            leased.set()
            await go_on.wait()
            if first_run == "interrupts":
                raise GraphInterrupt
        sent.append(lease)
        return "Sent."

    async def ask() -> str:
        """Ask, once the other call has its lease."""
        await leased.wait()
        return interrupt("Go on?")

    monkeypatch.setattr(_tools.ToolCall, "claim", claim_and_let_the_first_run_go_on)
    monkeypatch.setattr(_tools, "_CLAIM_WAIT_SECONDS", 0 if first_run == "hangs" else 60)
    with asyncio.Runner() as runner:
        run.drive = runner.run
        run.start([forward, ask], [call("forward", "a"), call("ask", "b")])
        run.send(Command(resume="yes"))
    assert told in run.results()["a"]
    assert (len(sent), leases(session)) == (0 if first_run == "hangs" else 1, [("a", "released")])


@pytest.mark.parametrize(("call_id", "effects"), [("a", 1), ("", 2)])
def test_two_calls_with_one_id_do_not_share_a_lease(
    site: Site, run: Run, monkeypatch: pytest.MonkeyPatch, call_id: str, effects: int
) -> None:
    monkeypatch.setattr(_tools, "_CLAIM_WAIT_SECONDS", 0)
    both_asked, worked = threading.Barrier(2, timeout=60), []

    def read() -> str:
        """Read."""
        try:
            lease = run.lease("thread.read", thread="1")
        finally:
            both_asked.wait()
        worked.append(site.active(lease))
        return "Read."

    run.start([read], [call("read", call_id), call("read", call_id)])
    assert worked == [True] * effects


def test_a_refused_duplicate_does_not_release_the_lease_that_it_paused_with(
    site: Site, turn: Turn, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setattr(_tools, "_CLAIM_WAIT_SECONDS", 0)
    duplicate = _tools.ToolCall(turn, "a")

    def read() -> bool:
        duplicate.leases = [lease := lease_for("orders.read"), own := turn.lease("thread.read", {"thread": "1"}).open()]
        assert duplicate.run(lambda: lease_for("orders.read")).reason == "already_used"
        assert not site.active(own)
        return turn.lease("orders.read", call_id="a").open().id == lease.id

    assert _tools.ToolCall(turn, "a").run(read) is True


def test_a_bearer_resumes_with_its_paused_lease(site: Site, run: Run) -> None:
    def read(thread: str) -> str:
        """Read, once agreed."""
        lease = run.lease("thread.read", thread=thread)
        interrupt("Read it?")
        return site.read(thread, lease.token.reveal())

    with Client(site.url, bearer=True) as client, client.session(**site.identities(), task="a test") as session:
        run.turn = session.turn().open()
        run.start([read], [call("read", "a", thread="1")])
        run.send(Command(resume="yes"))
        assert run.results() == {"a": "Thread 1 says hello."}
        assert leases(session) == [("a", "released")]


def test_a_paused_lease_is_released_though_the_second_run_never_reaches_it(session: Session, run: Run) -> None:
    def read() -> str:
        """Take two leases, and ask."""
        run.lease("thread.read", thread="1")
        run.lease("orders.read")
        return interrupt("Read them?")

    run.start([read], [call("read", "a")])
    run.leases[0].release()
    run.send(Command(resume="yes"))
    assert leases(session) == [("a", "released"), ("a", "released")]


def test_long_ids_get_a_lease_each(site: Site, run: Run) -> None:
    def read(thread: str) -> str:
        """Read."""
        return site.read(thread, run.lease("thread.read", thread=thread).token.reveal())

    run.start([read], [call("read", "é" * 64 + thread, thread=thread) for thread in "12"])
    assert sorted(run.results().values()) == ["Thread 1 says hello.", "Thread 2 says hello."]


def test_a_task_group_of_refusals_is_a_sentence(turn: Turn) -> None:
    async def contacts(buggy: str) -> str:
        """List."""
        async with asyncio.TaskGroup() as group:
            try:
                await group.create_task(alease_for("contacts.read"))
            finally:
                if buggy:
                    raise KeyError("a bug")
        return "Listed."

    run = Run("agent", "async", turn)
    run.start([contacts], [call("contacts", "a", buggy="")])
    assert run.results()["a"].startswith("contacts.read is outside")
    with pytest.raises(ExceptionGroup):
        Run("agent", "async", turn).start([contacts], [call("contacts", "b", buggy="yes")])


def test_a_reused_id_gets_no_stale_result(run: Run) -> None:
    def read(thread: str) -> str:
        """Read."""
        return run.lease("thread.read", thread=thread).id

    run.start([read], [call("read", "a", thread="1")])
    assert run.results() == {"a": run.leases[0].id}
    run.model.rounds.append([call("read", "a", thread="1")])
    run.send({"messages": "Again."})
    assert "already had its credential" in run.results()["a"]


def test_cancelling_a_run_releases_the_lease_of_an_async_tool(site: Site, session: Session, turn: Turn) -> None:
    async def main() -> None:
        held = asyncio.Queue()

        async def read(thread: str) -> str:
            """Hang."""
            await held.put(await alease_for("thread.read", {"thread": thread}))
            return await asyncio.Future()

        agent = create_agent(
            Scripted(rounds=[[call("read", "a", thread="1")]], inputs=[]), [read], middleware=[IssuerMiddleware()]
        )
        running = asyncio.create_task(agent.ainvoke({"messages": "Go."}, context=turn))
        assert site.active(await held.get())
        running.cancel()
        with pytest.raises(asyncio.CancelledError):
            await running

    asyncio.run(main())
    assert leases(session) == [("a", "released")]


def test_the_manual_on_consent(site: Site) -> None:
    model = Scripted(rounds=[[call("read_thread", "a", thread="42")]], inputs=[])
    with Client(site.url) as client:
        site.check_manual("Consent as an interrupt", client=client, model=model)


@pytest.fixture
def asking(site: Site, run: Run) -> Iterator[Session]:
    """The session of a run in which thread.read needs the principal's consent."""
    with Client(site.url) as client, client.session(**site.identities(), task="a test", scope=ASK) as session:
        run.turn = session.turn().open()
        yield session


def test_a_question_is_an_interrupt_that_only_the_front_end_can_answer(site: Site, asking: Session, run: Run) -> None:
    def read(thread: str) -> str:
        """Read."""
        return site.read(thread, run.lease("thread.read", thread=thread).token.reveal())

    paused = run.start([read], [call("read", "a", thread="1"), call("read", "b", thread="2")])
    questions = {question.call_id: question.id for question in asking.questions()}
    value = paused["__interrupt__"][0].value
    assert (value["question_id"], value["action"]) == (questions[value["call_id"]], "thread.read")
    assert "__interrupt__" in run.send(None)
    assert leases(asking) == []

    answers = {"a": Answer.ONCE, "b": Answer.NO}
    while "__interrupt__" in paused:
        for question in asking.questions():
            asking.answer(question.id, answers.pop(question.call_id))
        paused = run.send(None)
    assert run.results()["a"] == "Thread 1 says hello."
    assert run.results()["b"].startswith("The user said no")
    assert leases(asking) == [("a", "released")]


def test_a_resume_value_is_no_consent(asking: Session, run: Run) -> None:
    def read() -> str:
        """Read."""
        return run.lease("thread.read", thread="1").id

    run.start([read], [call("read", "a")])
    assert "__interrupt__" in run.send(Command(resume="once"))
    assert leases(asking) == []


def test_a_question_keeps_earlier_leases_and_the_tools_own_interrupt(asking: Session, run: Run) -> None:
    def read() -> str:
        """Query, read and ask."""
        run.lease("orders.read")
        run.lease("thread.read", thread="1")
        return interrupt("Which folder?")

    paused = run.start([read], [call("read", "a")])
    asking.answer(paused["__interrupt__"][0].value["question_id"], Answer.ONCE)
    assert run.send(None)["__interrupt__"][0].value == "Which folder?"
    run.send(Command(resume="inbox"))
    assert run.results() == {"a": "inbox"}
    assert leases(asking) == [("a", "released"), ("a", "released")]


@pytest.mark.parametrize("run", ["agent async"], indirect=True)
def test_a_question_in_a_task_group_is_an_interrupt(asking: Session, run: Run) -> None:
    async def read() -> str:
        """Query, and read in a task."""
        await alease_for("orders.read")
        async with asyncio.TaskGroup() as group:
            group.create_task(alease_for("thread.read", {"thread": "1"}))
        return "Read."

    paused = run.start([read], [call("read", "a")])
    asking.answer(paused["__interrupt__"][0].value["question_id"], Answer.ONCE)
    run.send(None)
    assert run.results() == {"a": "Read."}


def test_a_graph_need_not_pause_for_consent(site: Site, asking: Session, run: Run) -> None:
    def read(thread: str) -> str:
        """Read."""
        return site.read(thread, run.lease("thread.read", thread=thread).token.reveal())

    run.middleware = IssuerMiddleware(wait_for_consent=True)
    with ThreadPoolExecutor() as pool:
        pool.submit(lambda: asking.answer(asking.questions("1m")[0].id, Answer.ONCE))
        run.start([read], [call("read", "a", thread="1")])
    assert run.results() == {"a": "Thread 1 says hello."}

    with (
        Client(site.url) as client,
        client.session(**site.identities(), task="a", scope=ASK, on_ask=lambda _: Answer.ONCE) as session,
    ):
        run = Run(run.shape, run.mode, session.turn().open())
        run.start([read], [call("read", "a", thread="2")])
    assert run.results() == {"a": "Thread 2 says hello."}


def test_a_link_to_connect_reaches_the_model_and_the_front_end(site: Site, session: Session, run: Run) -> None:
    def use(action: str) -> str:
        """Use."""
        return run.lease(action).id

    run.turn = session.turn(intent=[{"type": "tracker.read"}]).open()
    state = run.start([use], [call("use", "a", action="tracker.read"), call("use", "b", action="contacts.read")])
    assert f" {site.connect_url('alice')} " in run.results()["a"]
    artifacts = {m.tool_call_id: m.artifact for m in state["messages"] if isinstance(m, ToolMessage)}
    assert artifacts == {"a": {"connect_url": site.connect_url("alice")}, "b": None}
