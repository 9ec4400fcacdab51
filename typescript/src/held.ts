import { onAbort, type Signal } from "./abort.js";
import { IssuerError, NotEnded, reasonOf } from "./errors.js";

/** A callback that has a session, a turn or a lease until it returns or throws. */
export type Use<H, T> = (held: H) => T | PromiseLike<T>;

/** A session, a turn or a lease. Disposing of it ends it. */
export abstract class Held implements AsyncDisposable {
  #disposal: Promise<void> | undefined;
  #stopWatching: (() => void) | undefined;

  /**
   * Tells the issuer of the end.
   * @internal
   */
  protected abstract finish(): Promise<unknown>;

  /** Ends it, once. It rejects with `NotEnded` if the issuer could not be told. */
  [Symbol.asyncDispose](): Promise<void> {
    this.#disposal ??= this.#dispose();
    return this.#disposal;
  }

  /**
   * Disposes of it where a failure must not take the place of another outcome.
   * @internal
   */
  async disposeOrWarn(): Promise<void> {
    await this[Symbol.asyncDispose]().catch((error: unknown) => process.emitWarning(error as Error));
  }

  /** @internal */
  endOnAbort(signal: Signal): void {
    this.#stopWatching = onAbort(signal, () => void this.disposeOrWarn());
  }

  /**
   * Keeps a signal that lives long from holding on to what has ended.
   * @internal
   */
  protected ended<T>(reply: T): T {
    this.#stopWatching?.();
    return reply;
  }

  async #dispose(): Promise<void> {
    try {
      await this.finish();
    } catch (error) {
      if (!(error instanceof IssuerError)) throw error;
      if (reasonOf(error) === "still_revoking") return; // The end is recorded, and the issuer keeps trying.
      this.#disposal = undefined;
      const text = "the issuer was not told of the end, so it comes with the parent's or at the TTL";
      throw new NotEnded(`${text}: ${error.message}`, { cause: error });
    }
  }
}

/**
 * Hands over what has just been opened, and has it end when the signal aborts. With `use`, it also ends when that
 * does, and the result is that of `use`.
 */
export async function hold<H extends Held, T>(held: H, signal: Signal, use?: Use<H, T>): Promise<H | T> {
  let result: T;
  try {
    signal?.throwIfAborted();
    held.endOnAbort(signal);
    if (!use) return held;
    result = await use(held);
  } catch (error) {
    await held.disposeOrWarn();
    throw error;
  }
  await held[Symbol.asyncDispose]();
  return result;
}
