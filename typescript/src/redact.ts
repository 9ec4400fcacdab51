/** Takes credentials out of what a tool returns or throws. It catches mistakes, not a tool that means to leak. */

import { inspect, types } from "node:util";

import { ToolFailed } from "./errors.js";
import { REDACTED, type Secret } from "./secret.js";

const MAX_DEPTH = 100;
/** A shorter piece of base64 could turn up by chance. */
const MIN_ENCODED = 12;

/** Yields a secret as it stands in text, a URL, JSON, `inspect`, and base64 such as a Basic header's. */
function* spellings(text: string): Generator<string> {
  yield* [text, encodeURI(text), encodeURIComponent(text), new URLSearchParams({ "": text }).toString().slice(1)];
  yield* [JSON.stringify(text).slice(1, -1), inspect(text, { breakLength: Infinity }).slice(1, -1)];
  // Long runs of letters and digits, which stay the same under any escaping.
  yield* text.match(/[A-Za-z0-9]{16,}/g) ?? [];
  const bytes = Buffer.from(text);
  for (const skip of [0, 1, 2]) {
    const wholeGroups = bytes.subarray(skip, bytes.length - ((bytes.length - skip) % 3));
    const encoded = [wholeGroups.toString("base64"), wholeGroups.toString("base64url")];
    yield* encoded.filter(({ length }) => length >= MIN_ENCODED);
  }
}

/** Returns the same value if it holds no secret, and otherwise a clean copy. */
export function redact(value: unknown, secrets: readonly Secret[]): unknown {
  if (secrets.length === 0) return value;
  const redactor = new Redactor(secrets);
  const clean = redactor.value(value, 0);
  return redactor.found ? clean : value;
}

/** Returns the same error unless it, a cause or a property holds a secret. Its replacement keeps only the message. */
export function redactError(error: unknown, secrets: readonly Secret[]): unknown {
  const clean = redact(error, secrets);
  if (Object.is(clean, error) || !isError(error)) return clean;
  return new ToolFailed(redact(String(error), secrets) as string);
}

function isError(value: unknown): value is Error {
  return value instanceof Error || types.isNativeError(value);
}

class Redactor {
  /** Whether anything had to be taken out. */
  found = false;
  readonly #spellings: string[];
  readonly #done = new Map<object, unknown>();

  constructor(secrets: readonly Secret[]) {
    const all = new Set(secrets.flatMap((secret) => [...spellings(secret.reveal())]));
    this.#spellings = [...all].filter(Boolean).sort((a, b) => b.length - a.length);
  }

  value(value: unknown, depth: number): unknown {
    if (typeof value === "string") return this.#text(value, this.#spellings);
    if (typeof value !== "object" || value === null) return value;
    if (!this.#done.has(value)) {
      this.#done.set(value, REDACTED); // A value that contains itself finds this placeholder.
      this.#done.set(value, this.#checked(value, depth + 1));
    }
    return this.#done.get(value);
  }

  /** What cannot be read to its end, because it is too deep or a getter throws, is left out. */
  #checked(value: object, depth: number): unknown {
    try {
      if (depth <= MAX_DEPTH) return this.#object(value, depth);
    } catch {
      // The getter's error may hold the secret too.
    }
    this.found = true;
    return REDACTED;
  }

  #object(value: object, depth: number): unknown {
    if (ArrayBuffer.isView(value) || types.isAnyArrayBuffer(value)) return this.#bytes(value);
    if (Array.isArray(value)) return this.#items(value, depth) ?? value;
    if (types.isSet(value)) {
      const items = this.#items([...value], depth);
      return items ? new Set(items) : value;
    }
    if (types.isMap(value)) {
      const entries = this.#entries([...value], depth);
      return entries ? new Map(entries) : value;
    }
    // This is what a model is sent, so it is also the form of the clean copy.
    const json: unknown = "toJSON" in value && typeof value.toJSON === "function" ? value.toJSON.call(value) : value;
    const cleanJson = json === value ? json : this.value(json, depth);
    if (!Object.is(cleanJson, json)) return cleanJson;

    const names = isError(value) ? Object.getOwnPropertyNames(value) : Object.keys(value);
    const members = this.#entries(
      names.map((name) => [name, Reflect.get(value, name)]),
      depth,
    );
    if (members) return json === value ? Object.fromEntries(members) : json;

    const prototype: unknown = Object.getPrototypeOf(value);
    if (prototype === Object.prototype || prototype === null) return value;
    // Such as Headers, which has no properties and yet prints its values.
    const shown = inspect(value, { maxStringLength: null, maxArrayLength: null, breakLength: Infinity });
    const clean = this.#text(shown, this.#spellings);
    if (clean !== shown) return clean;
    const text = (value as { toString(): string }).toString();
    return this.#text(text, this.#spellings) === text ? value : this.#text(text, this.#spellings);
  }

  /** Returns undefined if no item changes. */
  #items(items: readonly unknown[], depth: number): unknown[] | undefined {
    const clean = items.map((item) => this.value(item, depth));
    return clean.some((item, i) => !Object.is(item, items[i])) ? clean : undefined;
  }

  #entries<K>(entries: [K, unknown][], depth: number): [K, unknown][] | undefined {
    const clean = entries.map((entry) => this.#items(entry, depth) as [K, unknown] | undefined);
    return clean.some(Boolean) ? entries.map((entry, i) => clean[i] ?? entry) : undefined;
  }

  #bytes(value: ArrayBufferView | ArrayBufferLike): unknown {
    const bytes = ArrayBuffer.isView(value)
      ? Buffer.from(value.buffer, value.byteOffset, value.byteLength)
      : Buffer.from(value);
    // Latin-1 has a character for each byte, so the rest comes back unchanged.
    const text = bytes.toString("latin1");
    const clean = this.#text(
      text,
      this.#spellings.map((spelling) => Buffer.from(spelling).toString("latin1")),
    );
    return clean === text ? value : Buffer.from(clean, "latin1");
  }

  #text(text: string, spellings: readonly string[]): string {
    const clean = spellings.reduce((rest, spelling) => rest.replaceAll(spelling, REDACTED), text);
    this.found ||= clean !== text;
    return clean;
  }
}
