"""Leases for the function tools of the OpenAI Agents SDK."""

import asyncio
import functools
import inspect
from collections.abc import Awaitable, Callable
from typing import Any, get_origin, get_type_hints

from agents import RunContextWrapper
from agents.tool_context import ToolContext

from ._errors import IssuerError
from ._tools import ToolCall, sentence

__all__ = ["with_leases"]

_CONTEXT = "jit_issuer_context"


def with_leases(function: Callable[..., Any]) -> Callable[..., Awaitable[Any]]:
    """Let a tool, sync or async, use `lease_for`, in a run whose context is a turn or has one in `turn`.

    It goes under `@function_tool`, so that the SDK's logs and traces see only what has been cleaned.
    """
    if not inspect.isroutine(function):
        raise TypeError("with_leases takes a function; put it under @function_tool")
    signature, hints = inspect.signature(function), get_type_hints(function, include_extras=True)
    parameters = list(signature.parameters.values())
    first = hints.get(parameters[0].name) if parameters else None
    takes_context = (get_origin(first) or first) in (RunContextWrapper, ToolContext)

    @functools.wraps(function)
    async def tool(context: ToolContext[Any], /, *args: Any, **kwargs: Any) -> Any:
        bound = functools.partial(function, *((context, *args) if takes_context else args), **kwargs)
        run = bound if inspect.iscoroutinefunction(function) else functools.partial(asyncio.to_thread, bound)
        result = await ToolCall(context.context, context.tool_call_id).arun(run)
        return sentence(result) if isinstance(result, IssuerError) else result

    # The SDK passes the call's id only to a tool whose first parameter asks for the context.
    if takes_context:
        del hints[parameters.pop(0).name]
    asking = inspect.Parameter(_CONTEXT, inspect.Parameter.POSITIONAL_ONLY, annotation=ToolContext)
    tool.__dict__["__signature__"] = signature.replace(parameters=[asking, *parameters])
    tool.__annotations__ = {_CONTEXT: ToolContext, **hints}
    return tool
