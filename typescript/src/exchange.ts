/** The token exchange, which turns a call into a credential or an action token. */

import { pause, type Signal, untilAborted } from "./abort.js";
import type { Args } from "./api.js";
import { Pending, reasonOf } from "./errors.js";
import type { Secret } from "./secret.js";
import type { Form, Transport } from "./transport.js";

const APPROVAL_WAIT = "30s";
const POLL_MS = 100;

/** One tool call. */
export interface Call {
  action: string;
  args: Args;
  id: string;
}

export interface Exchanged {
  access_token: string;
  lease_id: string;
  backend_type?: string;
  credential: Record<string, string>;
  connection?: Record<string, string>;
  consent_id?: string;
  expires_at: string;
  valid_until: string;
}

/** What a call does when it starts to wait for the principal's consent. */
export type OnQuestion = (questionId: string, signal: Signal) => Promise<void>;

/** What a client's sessions and turns share. */
export interface Holder {
  transport: Transport;
  onApproval: ((call: Call, approvalId: string) => unknown) | undefined;
}

export function exchangeForm(subject: Secret): Form {
  return {
    grant_type: "urn:ietf:params:oauth:grant-type:token-exchange",
    subject_token: subject,
    subject_token_type: "urn:ietf:params:oauth:token-type:jwt",
  };
}

/** Repeats the exchange while its credential is being minted, or it waits for a consent, an approval or both. */
export async function exchange(
  { transport, onApproval }: Holder,
  call: Call,
  form: Form,
  signal: Signal,
  onQuestion?: OnQuestion,
): Promise<Exchanged> {
  // Without a key, the issuer cannot tell a repeat from a replay.
  const request = { path: "/oauth/token", form, expects: "access_token", repeatable: !transport.bearer, opens: true };
  for (;;) {
    try {
      return await transport.call<Exchanged>(request, signal);
    } catch (error) {
      if (error instanceof Pending && error.approvalId !== request.form.approval_id) {
        request.form = { ...form, wait: APPROVAL_WAIT, approval_id: error.approvalId };
        request.opens = false; // A long poll is not worth waiting out.
        await untilAborted(onApproval?.(call, error.approvalId), signal);
        if (error.consent) await onQuestion?.(error.approvalId, signal);
      } else if (error instanceof Pending || reasonOf(error) === "in_progress") {
        await pause(POLL_MS, signal);
      } else {
        throw error;
      }
    }
  }
}
