import { readFile } from "node:fs/promises";

import { decodeJwt, decodeProtectedHeader } from "jose";

import type { Args } from "./api.js";
import { type Call, exchange, exchangeForm, type Holder } from "./exchange.js";
import { hold, type Use } from "./held.js";
import { Key } from "./keys.js";
import { Lease } from "./lease.js";
import { refuseUnknown } from "./options.js";
import { type Secret, tokenOf } from "./secret.js";
import { openSession, Session, type SessionOptions } from "./session.js";
import { Transport } from "./transport.js";
import { Turn } from "./turn.js";

export interface ClientOptions {
  /** Proves that the client holds its tokens. By default it is a new one, kept in memory. */
  key?: Key;
  /** Uses no key, for an agent whose provider has `allow_bearer`. */
  bearer?: boolean;
  /** Is told when a call starts to wait for a person: once for a consent, and once for an approval. */
  onApproval?: (call: Call, approvalId: string) => unknown;
  /** For a private CA or a proxy. It must heed `signal` and `redirect`. */
  fetch?: typeof fetch;
  /** Allows an http URL off loopback. */
  allowPlainHttp?: boolean;
}

interface RedeemOptions {
  actionToken: Secret | string;
  /** Stops the wait when it aborts, and releases the lease. */
  signal?: AbortSignal;
}

/** One holder of tokens. Making one uses no network. */
export class Client {
  readonly #holder: Holder;

  constructor(url: string, { key, bearer, onApproval, fetch, allowPlainHttp, ...rest }: ClientOptions = {}) {
    refuseUnknown(rest);
    this.#holder = { transport: new Transport(url, { key, bearer, fetch, allowPlainHttp }), onApproval };
  }

  /** Returns the `holder` of a token that is asked for on this client's behalf. It is empty for a bearer. */
  async thumbprint(): Promise<string> {
    return (await this.#holder.transport.key())?.thumbprint ?? "";
  }

  /** Starts a task. */
  session(options: SessionOptions): Promise<Session>;
  session<T>(options: SessionOptions, use: Use<Session, T>): Promise<T>;
  async session<T>({ principalToken, onAsk, ...options }: SessionOptions, use?: Use<Session, T>): Promise<Session | T> {
    return openSession(
      this.#holder,
      { principalToken: tokenOf(principalToken, "principalToken"), onAsk },
      options,
      use,
    );
  }

  /** Returns the session of a token that is bound to this client's key. */
  resumeSession(sessionToken: Secret | string): Session {
    const { token, sid } = readToken(sessionToken, "session");
    return new Session(this.#holder, sid, token);
  }

  /** Returns the turn of a token that is bound to this client's key. */
  resumeTurn(turnToken: Secret | string): Turn {
    const { token, sid, turn } = readToken(turnToken, "turn");
    return new Turn(this.#holder, sid, turn, token);
  }

  /** Exchanges an action token for its credential. */
  redeem(options: RedeemOptions): Promise<Lease>;
  redeem<T>(options: RedeemOptions, use: Use<Lease, T>): Promise<T>;
  async redeem<T>({ actionToken, signal, ...rest }: RedeemOptions, use?: Use<Lease, T>): Promise<Lease | T> {
    if (typeof actionToken === "undefined") throw new TypeError("give the token in an object: { actionToken }");
    refuseUnknown(rest);
    const { token, call_id: id, authorization_details: details } = readToken(actionToken, "action");
    const call = { action: details[0].type, args: details[0].args ?? {}, id };
    const reply = await exchange(this.#holder, call, exchangeForm(token), signal);
    return hold(new Lease(this.#holder.transport, reply), signal, use);
  }
}

/** Resumes a turn from ISSUER_URL, ISSUER_TURN_TOKEN_FILE and ISSUER_KEY_FILE. */
export async function turnFromEnvironment(options: Omit<ClientOptions, "key" | "bearer"> = {}): Promise<Turn> {
  const url = requiredVariable("ISSUER_URL");
  const { token, cnf } = readToken(await readFile(requiredVariable("ISSUER_TURN_TOKEN_FILE"), "utf8"), "turn");
  const keyFile = process.env.ISSUER_KEY_FILE;
  if (cnf && !keyFile) throw new Error("the turn token is bound to a key; set ISSUER_KEY_FILE to that key's file");
  const key = keyFile ? await Key.load(keyFile) : undefined;
  return new Client(url, { ...options, key, bearer: !key }).resumeTurn(token);
}

function requiredVariable(name: string): string {
  const value = process.env[name];
  if (!value) throw new Error(`${name} is not set; whoever opens the turn must set it`);
  return value;
}

/** Each kind of token has only some of these. */
interface Claims {
  sid: string;
  turn: number;
  cnf?: object;
  call_id: string;
  authorization_details: [{ type: string; args?: Args }];
}

/** Reads one of the issuer's tokens. This verifies nothing: the issuer does, at the token's first use. */
function readToken(given: Secret | string, kind: string): Claims & { token: Secret } {
  const token = tokenOf(given, `the ${kind} token`);
  const text = token.reveal();
  try {
    const claims = decodeJwt<Claims>(text);
    // Any other character would make fetch fail, with the token in its error.
    if (/^[\w.-]+$/.test(text) && decodeProtectedHeader(text).typ === `jit-${kind}+jwt` && claims.sid) {
      return { ...claims, token };
    }
  } catch {
    // It is no JWT.
  }
  throw new TypeError(`that is not one of the issuer's ${kind} tokens`);
}
