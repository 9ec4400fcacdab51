import { setTimeout } from "node:timers/promises";

export type Signal = AbortSignal | undefined;

/** Node 20 would otherwise collect an `AbortSignal.timeout` that only a combined signal refers to, and it never fires. */
const sourcesOf = new WeakMap<AbortSignal, AbortSignal[]>();

/** Returns a signal that aborts when one of these does. */
export function anyOf(...signals: Signal[]): AbortSignal {
  const sources = signals.filter((signal) => signal !== undefined);
  const combined = AbortSignal.any(sources);
  sourcesOf.set(combined, sources);
  return combined;
}

/** Calls `listener` when the signal aborts, or now if it has. It returns the function that stops listening. */
export function onAbort(signal: Signal, listener: () => void): () => void {
  if (!signal) return () => undefined;
  if (signal.aborted) listener();
  // Node warns of a leak at the eleventh listener of one signal, which parallel calls soon reach.
  const own = anyOf(signal);
  own.addEventListener("abort", listener, { once: true });
  return () => own.removeEventListener("abort", listener);
}

/** Waits for something that may not heed the signal, but only until that aborts. */
export async function untilAborted<T>(work: T | PromiseLike<T>, signal: Signal): Promise<T> {
  let stop: (() => void) | undefined;
  try {
    return await new Promise<T>((resolve, reject) => {
      stop = onAbort(signal, () => reject(signal?.reason as Error));
      Promise.resolve(work).then(resolve, reject);
    });
  } finally {
    stop?.();
  }
}

export async function pause(milliseconds: number, signal: Signal): Promise<void> {
  // The timer's own error would hide the signal's reason.
  await setTimeout(milliseconds, undefined, { signal }).catch(() => signal?.throwIfAborted());
}
