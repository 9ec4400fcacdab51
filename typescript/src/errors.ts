/** What can go wrong. No error holds a secret. */

/** The issuer did not do what was asked. */
export class IssuerError extends Error {
  override name = "IssuerError";
}

/** A refusal. Its message is a sentence that a model can act on. */
export class Refused extends IssuerError {
  override name = "Refused";
  /** Stable: `policy_denied`, `outside_intent`, `turn_ended` and so on. */
  readonly reason: string;
  /** The policy's rules behind it. */
  readonly rules: readonly string[];
  /** In seconds. It is set if the same request may succeed later. */
  readonly retryAfter: number | undefined;
  /** It comes with `account_not_connected`. Show it to the principal, who connects their account there. */
  readonly connectUrl: string | undefined;

  constructor(
    message: string,
    reason: string,
    rules: readonly string[] = [],
    retryAfter?: number,
    connectUrl?: string,
  ) {
    super(message);
    this.reason = reason;
    this.rules = rules;
    this.retryAfter = retryAfter;
    this.connectUrl = connectUrl;
  }
}

/** The refusal of a call that waits for a person: for the principal if `consent` is set, or else for an approver. */
export class Pending extends Refused {
  constructor(
    message: string,
    readonly approvalId: string,
    readonly consent: boolean,
  ) {
    super(message, "authorization_pending");
  }
}

/** No answer came from the issuer. */
export class Unreachable extends IssuerError {
  override name = "Unreachable";
}

/** The work was done, but its session, turn or lease could not be ended. It ends with its parent or its TTL. */
export class NotEnded extends IssuerError {
  override name = "NotEnded";
}

/** Stands in for a tool's error that held a credential. */
export class ToolFailed extends Error {
  override name = "ToolFailed";
}

/** Returns "" for an error that is no refusal. */
export function reasonOf(error: unknown): string {
  return error instanceof Refused ? error.reason : "";
}
