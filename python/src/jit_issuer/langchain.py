"""Leases for the tools of LangChain agents and LangGraph graphs."""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, NoReturn, TypeAlias, cast
from weakref import WeakKeyDictionary

from langchain.agents.middleware import AgentMiddleware
from langchain_core.messages import ToolMessage
from langgraph.errors import GraphBubbleUp, GraphInterrupt
from langgraph.prebuilt.tool_node import ToolCallRequest
from langgraph.types import Command, Interrupt

from ._client import Turn
from ._errors import IssuerError, Refused
from ._lease import Call, Lease
from ._tools import ToolCall, sentence

__all__ = ["IssuerMiddleware"]

_Result: TypeAlias = ToolMessage | Command[Any]


class IssuerMiddleware(AgentMiddleware[Any, Any]):
    """Lets tools use `lease_for`, in a run whose context is a turn or has one in `turn`.

    Give it to `create_agent`, or its two methods to a `ToolNode`.

    An interrupt runs a node again, with the same call ids. A call that was interrupted keeps its
    leases, and gets the same ones. A call that had finished gets no second lease: its result is repeated.

    A call that needs the principal's consent interrupts the graph, unless the session has an `on_ask`
    or `wait_for_consent` is set. Answer with `Session.answer`, and then invoke the graph with None.
    """

    def __init__(self, *, wait_for_consent: bool = False) -> None:
        super().__init__()
        self._on_question = None if wait_for_consent else _interrupt
        self._finished: WeakKeyDictionary[Turn, dict[str, _Result]] = WeakKeyDictionary()
        self._paused: WeakKeyDictionary[Turn, dict[str, list[Lease]]] = WeakKeyDictionary()

    def wrap_tool_call(self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], _Result]) -> _Result:
        with self._tool_call(request) as call:
            return cast(_Result, call.run(lambda: handler(request), partial(self._answer, request, call)))

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[_Result]]
    ) -> _Result:
        with self._tool_call(request) as call:
            return cast(_Result, await call.arun(lambda: handler(request), partial(self._answer, request, call)))

    @contextmanager
    def _tool_call(self, request: ToolCallRequest) -> Iterator[ToolCall]:
        call = ToolCall(
            request.runtime.context,
            request.tool_call["id"],
            signals=(GraphBubbleUp,),
            pauses=(GraphInterrupt,),
            on_question=self._on_question,
        )
        paused, key = self._paused.setdefault(call.turn, {}) if call.turn else {}, _key(request)
        call.leases = paused.pop(key, [])
        try:
            yield call
        except GraphInterrupt:
            paused[key] = call.leases
            raise

    def _answer(self, request: ToolCallRequest, call: ToolCall, result: object) -> _Result:
        finished = self._finished.setdefault(call.turn, {}) if call.turn else {}
        key = _key(request)
        # The tool may have caught the refusal, and returned anything.
        if isinstance(call.refusal, Refused) and call.refusal.reason == "already_used" and key in finished:
            return finished[key]
        # With handle_tool_errors, the node has already made a message of the refusal.
        failed = isinstance(result, IssuerError) or (isinstance(result, ToolMessage) and result.status == "error")
        if call.refusal is not None and failed:
            asked = request.tool_call
            result = ToolMessage(sentence(call.refusal), name=asked["name"], tool_call_id=asked["id"], status="error")
            if isinstance(call.refusal, Refused) and call.refusal.connect_url:
                # An artifact is for the front end, which then need not trust the model to repeat the link.
                result.artifact = {"connect_url": call.refusal.connect_url}
        if call.leases:
            finished[key] = cast(_Result, result)
        return cast(_Result, result)


def _interrupt(call: Call, question_id: str) -> NoReturn:
    """Pause the graph for a question.

    LangGraph's `interrupt` hands out resume values by position. This call does not pause again once it has its
    answer, so with that function its value would go to the tool's own next `interrupt`.
    """
    value = {"question_id": question_id, "action": call.action, "args": dict(call.args), "call_id": call.id}
    raise GraphInterrupt((Interrupt(value, id=question_id),))


def _key(request: ToolCallRequest) -> str:
    """The namespace names one task of one step, so a model that reuses an id gets nothing stale."""
    return repr((request.runtime.config.get("metadata", {}).get("langgraph_checkpoint_ns"), request.tool_call))
