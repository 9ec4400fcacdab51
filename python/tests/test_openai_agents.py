"""Real runs of the Agents SDK, with a scripted model."""

import asyncio
import json
import logging
import threading
from dataclasses import dataclass
from typing import Any, NoReturn

import pytest
from agents import Agent, Model, ModelResponse, RunContextWrapper, Runner, Usage, function_tool, set_tracing_disabled
from conftest import Site
from openai.types.responses import ResponseFunctionToolCall, ResponseOutputMessage, ResponseOutputText

from jit_issuer import Client, Session, Turn, alease_for, lease_for
from jit_issuer.openai_agents import with_leases

set_tracing_disabled(True)


class Scripted(Model):
    """Makes its tool calls at once, and then repeats the last result."""

    def __init__(self, *calls: tuple[str, str, dict[str, str]]) -> None:
        self.calls, self.inputs = calls, []

    async def get_response(
        self, system_instructions: object, input: list[Any], *args: Any, **kwargs: Any
    ) -> ModelResponse:
        self.inputs.append(input)
        if len(self.inputs) == 1:
            output = [
                ResponseFunctionToolCall(type="function_call", name=name, call_id=call_id, arguments=json.dumps(given))
                for name, call_id, given in self.calls
            ]
        else:
            text = ResponseOutputText(type="output_text", text=input[-1]["output"], annotations=[])
            output = [
                ResponseOutputMessage(id="m", type="message", role="assistant", status="completed", content=[text])
            ]
        return ModelResponse(output=output, usage=Usage(), response_id=None)

    def stream_response(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise NotImplementedError

    def results(self) -> dict[str, str]:
        return {item["call_id"]: item["output"] for item in self.inputs[-1] if "output" in item}


@dataclass
class Context:
    turn: Turn
    user: str = "alice"


def leases(session: Session) -> list[tuple[str, str]]:
    return sorted((lease["call_id"], lease.get("end_reason", "live")) for lease in session.status()["leases"])


def test_the_manual(site: Site, client: Client) -> None:
    site.check_manual("OpenAI Agents SDK", client=client, model=Scripted(("read_thread", "a", {"thread": "42"})))


def test_the_manual_on_gateways(site: Site, client: Client) -> None:
    site.check_manual("Calling a gateway", client=client)


def test_parallel_calls_get_a_lease_each_and_a_denial_is_a_sentence(site: Site, session: Session, turn: Turn) -> None:
    together = asyncio.Barrier(2)

    @function_tool
    @with_leases
    async def read(context: RunContextWrapper[Context], thread: str) -> str:
        """Read a thread.

        Args:
            thread: Its number.
        """
        lease = await alease_for("thread.read", {"thread": thread})
        await asyncio.wait_for(together.wait(), 60)
        return context.context.user + ": " + site.read(thread, lease.token.reveal())

    @function_tool
    @with_leases
    def contacts() -> str:
        return lease_for("contacts.read").id

    assert read.params_json_schema["properties"] == {
        "thread": {"description": "Its number.", "title": "Thread", "type": "string"}
    }
    assert contacts.params_json_schema["properties"] == {}
    model = Scripted(("read", "a", {"thread": "1"}), ("read", "b", {"thread": "2"}), ("contacts", "c", {}))
    asyncio.run(Runner.run(Agent("bot", model=model, tools=[read, contacts]), "Go.", context=Context(turn)))
    results = model.results()
    assert results.pop("c").startswith("contacts.read is outside this turn's intent")
    assert results == {"a": "alice: Thread 1 says hello.", "b": "alice: Thread 2 says hello."}
    assert leases(session) == [("a", "released"), ("b", "released")]


def test_no_credential_reaches_the_model_the_state_or_the_log(
    session: Session, turn: Turn, caplog: pytest.LogCaptureFixture
) -> None:
    caplog.set_level(logging.DEBUG)
    passwords = []

    @function_tool
    @with_leases
    def orders(how: str) -> dict[str, str]:
        passwords.append(password := lease_for("orders.read").password.reveal())
        if how == "raise":
            raise ConnectionError("cannot log in with " + password)
        return {"password": password}

    model = Scripted(("orders", "a", {"how": "return"}), ("orders", "b", {"how": "raise"}))
    result = Runner.run_sync(Agent("bot", model=model, tools=[orders]), "Go.", context=Context(turn))
    assert model.results()["a"] == "{'password': '[redacted]'}"
    assert model.results()["b"].endswith("ConnectionError: cannot log in with [redacted]")
    state = json.dumps(result.to_state().to_json(), default=str)
    assert "[redacted]" in state
    for secret in [*passwords, turn.token.reveal()]:
        assert secret[-20:] not in repr(model.inputs) + state + caplog.text
    assert leases(session) == [("a", "released"), ("b", "released")]


def test_a_run_that_pauses_asks_for_each_lease_once(site: Site, session: Session, turn: Turn) -> None:
    async def needs_approval(context: object, args: dict[str, Any], call_id: str) -> bool:
        return args["thread"] == "2"

    @function_tool(needs_approval=needs_approval)
    @with_leases
    def forward(thread: str) -> str:
        return site.read(thread, lease_for("thread.forward", {"thread": thread}).token.reveal())

    model = Scripted(("forward", "a", {"thread": "1"}), ("forward", "b", {"thread": "2"}))
    agent = Agent("bot", model=model, tools=[forward])
    paused = Runner.run_sync(agent, "Go.", context=turn)
    assert leases(session) == [("a", "released")]
    state = paused.to_state()
    assert turn.token.reveal()[-20:] not in state.to_string()
    state.approve(paused.interruptions[0])
    Runner.run_sync(agent, state)
    assert model.results() == {"a": "Thread 1 says hello.", "b": "Thread 2 says hello."}
    assert [asked.id for asked in site.approvals] == ["a", "b"]
    assert leases(session) == [("a", "released"), ("b", "released")]


def test_cancelling_a_run_releases_the_lease_of_a_tool_whose_thread_goes_on(
    site: Site, session: Session, turn: Turn
) -> None:
    async def main() -> None:
        loop, held, go_on = asyncio.get_running_loop(), asyncio.Queue(), threading.Event()

        @function_tool
        @with_leases
        def read(thread: str) -> None:
            loop.call_soon_threadsafe(held.put_nowait, lease_for("thread.read", {"thread": thread}))
            go_on.wait(60)
            lease_for("orders.read")

        agent = Agent("bot", model=Scripted(("read", "a", {"thread": "1"})), tools=[read])
        running = asyncio.create_task(Runner.run(agent, "Go.", context=turn))
        assert site.active(lease := await held.get())
        running.cancel()
        # The SDK does not wait for the tools that it cancels.
        await asyncio.wait(asyncio.all_tasks() - {asyncio.current_task()}, timeout=30)
        assert not site.active(lease)
        go_on.set()

    asyncio.run(main())
    assert leases(session) == [("a", "released")]


def test_the_wrong_order_of_decorators_is_named() -> None:
    with pytest.raises(TypeError, match="under @function_tool"):
        with_leases(function_tool(lambda: ""))


def test_a_link_to_connect_is_in_the_tools_result(site: Site, session: Session) -> None:
    @function_tool
    @with_leases
    def tickets() -> str:
        return lease_for("tracker.read").id

    model = Scripted(("tickets", "a", {}))
    asyncio.run(Runner.run(Agent("bot", model=model, tools=[tickets]), "Go.", context=session.turn().open()))
    assert f" {site.connect_url('alice')} " in model.results()["a"]
