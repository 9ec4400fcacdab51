/** Checks for the slips that JavaScript lets pass, and that would allow more than was meant. */

import type { Limit } from "./api.js";

/** Takes what is left once the known options are taken out. A misspelt `scope` would otherwise allow everything. */
export function refuseUnknown(rest: object): void {
  const [name] = Object.keys(rest);
  if (name !== undefined) throw new TypeError(`there is no option ${name}; check its spelling`);
}

/** Refuses an argument that is undefined: JSON would drop it, and an argument that is left out may be anything. */
export function checkLimits(limits: readonly Limit[] | undefined): readonly Limit[] | undefined {
  for (const limit of limits ?? []) {
    for (const [name, value] of Object.entries<unknown>(limit.args ?? {})) {
      if (value === undefined) {
        throw new TypeError(`${name} of ${limit.type} is undefined; give a value, or leave it out to allow any`);
      }
    }
  }
  return limits;
}
