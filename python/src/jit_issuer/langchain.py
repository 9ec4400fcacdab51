"""Leases for the tools of LangChain agents and LangGraph graphs."""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeAlias, cast
from weakref import WeakKeyDictionary

from langchain.agents.middleware import AgentMiddleware
from langchain_core.messages import ToolMessage
from langgraph.errors import GraphBubbleUp, GraphInterrupt
from langgraph.prebuilt.tool_node import ToolCallRequest
from langgraph.types import Command

from ._client import Turn
from ._errors import IssuerError, Refused
from ._lease import Lease
from ._tools import ToolCall, sentence

__all__ = ["IssuerMiddleware"]

_Result: TypeAlias = ToolMessage | Command[Any]


class IssuerMiddleware(AgentMiddleware[Any, Any]):
    """Lets tools use `lease_for`, in a run whose context is a turn or has one in `turn`.

    Give it to `create_agent`, or its two methods to a `ToolNode`.

    An interrupt runs a node again, with the same call ids. A call that was interrupted keeps its
    leases, and gets the same ones. A call that had finished gets no second lease: its result is repeated.
    """

    def __init__(self) -> None:
        super().__init__()
        self._finished: WeakKeyDictionary[Turn, dict[str, _Result]] = WeakKeyDictionary()
        self._paused: WeakKeyDictionary[Turn, dict[str, list[Lease]]] = WeakKeyDictionary()

    def wrap_tool_call(self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], _Result]) -> _Result:
        with self._tool_call(request) as call:
            return self._answer(request, call, call.run(lambda: handler(request)))

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[_Result]]
    ) -> _Result:
        with self._tool_call(request) as call:
            return self._answer(request, call, await call.arun(lambda: handler(request)))

    @contextmanager
    def _tool_call(self, request: ToolCallRequest) -> Iterator[ToolCall]:
        call = ToolCall(
            request.runtime.context, request.tool_call["id"], signals=(GraphBubbleUp,), pauses=(GraphInterrupt,)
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
        if call.leases:
            finished[key] = cast(_Result, result)
        return cast(_Result, result)


def _key(request: ToolCallRequest) -> str:
    """The namespace names one task of one step, so a model that reuses an id gets nothing stale."""
    return repr((request.runtime.config.get("metadata", {}).get("langgraph_checkpoint_ns"), request.tool_call))
