import { inspect } from "node:util";

export const REDACTED = "[redacted]";

/** Text that prints and serialises as `[redacted]`. Only `reveal` gives it. */
export class Secret {
  readonly #text: string;

  constructor(text: string) {
    this.#text = text;
  }

  reveal(): string {
    return this.#text;
  }

  toString(): string {
    return REDACTED;
  }

  toJSON(): string {
    return REDACTED;
  }

  /** @internal */
  [inspect.custom](): string {
    return REDACTED;
  }
}

/** Returns a token without the BOM or the line end that a file may have given it. `name` is for the error. */
export function tokenOf(token: Secret | string | undefined, name: string): Secret {
  const text = token instanceof Secret ? token.reveal() : token;
  if (typeof text !== "string") throw new TypeError(`${name} must be a string or a Secret`);
  return new Secret(text.trim());
}
