import type { Exchanged } from "./exchange.js";
import { Held } from "./held.js";
import { Secret } from "./secret.js";
import { signedFetch } from "./signed-fetch.js";
import { REVOKE_PATH, type Transport } from "./transport.js";

/** How long the issuer may wait for a revocation before it answers: enough for a database login or a GitHub token. */
const RELEASE_WAIT = "1s";
const PUBLIC_FIELDS = ["username", "access_key_id"];

/**
 * A credential for one call. It prints without its secrets.
 *
 * The built-in backends give `token`; or `username` and `password`; or `accessKeyId`, `secretAccessKey` and
 * `sessionToken`. Reading one that the lease lacks throws.
 */
export class Lease extends Held {
  readonly id: string;
  readonly backendType: string;
  /** Every field that the backend gave, by its name in the HTTP API. */
  readonly credential: Readonly<Record<string, Secret>>;
  /** Where to use it, as far as the issuer knows: host, port, database and sslmode; or region and endpoint; or url. */
  readonly connection: Readonly<Record<string, string>>;
  /** When the issuer revokes it. */
  readonly expiresAt: Date;
  /** When it dies without the issuer. */
  readonly validUntil: Date;
  /** Whether it rests on the principal's yes. */
  readonly consented: boolean;
  /** After a release, why the credential may still work, if it may. */
  caveat: string | undefined;
  readonly #transport: Transport;
  readonly #accessToken: Secret;
  #released = false;

  /** @internal */
  constructor(transport: Transport, reply: Exchanged) {
    super();
    this.id = reply.lease_id;
    this.backendType = reply.backend_type ?? "";
    this.credential = Object.fromEntries(
      Object.entries(reply.credential).map(([name, text]) => [name, new Secret(text)]),
    );
    this.connection = reply.connection ?? {};
    this.expiresAt = new Date(reply.expires_at);
    this.validUntil = new Date(reply.valid_until);
    this.consented = reply.consent_id !== undefined;
    this.#transport = transport;
    this.#accessToken = new Secret(reply.access_token);
  }

  get token(): Secret {
    return this.#field("token");
  }

  get username(): string {
    return this.#field("username").reveal();
  }

  get password(): Secret {
    return this.#field("password");
  }

  get accessKeyId(): string {
    return this.#field("access_key_id").reveal();
  }

  get secretAccessKey(): Secret {
    return this.#field("secret_access_key");
  }

  get sessionToken(): Secret {
    return this.#field("session_token");
  }

  /** The address of the service that takes `token`. */
  get url(): string {
    if (!this.connection.url) throw new TypeError(`a lease of this ${this.backendType} backend has no url`);
    return this.connection.url;
  }

  /**
   * A `fetch` that sends the token, with a new proof if the gateway has `dpop` set. It rejects, unsent, a request or a
   * redirect that leads outside `url`.
   */
  readonly fetch: typeof fetch = (input, init) =>
    signedFetch({ transport: this.#transport, token: this.credential.token, connection: this.connection }, input, init);

  /**
   * Gives the credential up. It then no longer works, unless `caveat` says otherwise. After the refusal
   * `still_revoking`, the issuer keeps trying.
   */
  async release(): Promise<void> {
    this.#released = true;
    const form = { token: this.#accessToken, wait: RELEASE_WAIT };
    this.caveat = this.ended(await this.#transport.end<{ caveat?: string }>({ path: REVOKE_PATH, form })).caveat;
  }

  /** @internal */
  protected override finish(): Promise<void> {
    return this.release();
  }

  /**
   * Whether it is neither released nor expired. The issuer may have ended it even so.
   * @internal
   */
  seemsActive(): boolean {
    return !this.#released && new Date() < this.expiresAt;
  }

  /** @internal */
  secrets(): Secret[] {
    const fields = Object.entries(this.credential).filter(([name]) => !PUBLIC_FIELDS.includes(name));
    return [this.#accessToken, ...fields.map(([, value]) => value)];
  }

  #field(name: string): Secret {
    const value = this.credential[name];
    if (!value) throw new TypeError(`this lease has no ${name}, only ${Object.keys(this.credential).join(", ")}`);
    return value;
  }
}
