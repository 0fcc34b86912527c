export class RushlightError extends Error {
  /** @param {import("./index.d.ts").ErrorKind} kind @param {string} message */
  constructor(kind, message) {
    super(message);
    this.name = "RushlightError";
    this.kind = kind;
  }
}

/** @param {string} message @returns {never} */
export function refuse(message) {
  throw new RushlightError("input", message);
}
