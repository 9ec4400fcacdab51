"""What can go wrong. No error holds a secret."""

from collections.abc import Sequence


class IssuerError(Exception):
    """The issuer did not do what was asked."""


class Refused(IssuerError):
    """A refusal. Its text is a sentence that a model can act on, and its `reason` is stable.

    `rules` names the policy's rules behind it. `retry_after`, in seconds, is set if the same request
    may succeed later. `connect_url` comes with `account_not_connected`: show it to the principal, who
    connects their account there.
    """

    def __init__(
        self,
        message: str,
        reason: str = "",
        rules: Sequence[str] = (),
        retry_after: int | None = None,
        connect_url: str | None = None,
    ) -> None:
        super().__init__(message)
        self.reason = reason
        self.rules = tuple(rules)
        self.retry_after = retry_after
        self.connect_url = connect_url
        self._approval_id, self._consent = "", False


class Unreachable(IssuerError):
    """No answer came from the issuer."""


class NotEnded(IssuerError):
    """A `with` block ran, but its session, turn or lease could not be ended. It ends with its parent or its TTL."""


class ToolFailed(Exception):
    """Stands in for a tool's exception that held a credential."""
