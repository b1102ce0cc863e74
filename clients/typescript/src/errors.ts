/** The base of all that this package throws on purpose, and itself the error for a bad argument. */
export class ProbelogError extends Error {
  override name = this.constructor.name;
}

/** The oracle gave no whole answer in time. */
export class Unreachable extends ProbelogError {}

/** The answer is malformed, is not signed by the pinned key, or is about something else. */
export class Unverified extends ProbelogError {}

/** The oracle answered with an error. `code` is empty if something else answered for it. */
export class ApiError extends ProbelogError {
  constructor(
    readonly status: number,
    readonly code: string,
    reason: string,
  ) {
    super(`${`Probelog answered ${status} ${code}`.trim()}: ${reason}`);
  }
}

/** The policy forbids this payment. The README says what each `code` means. */
export class PaymentDenied extends ProbelogError {
  constructor(
    readonly code: string,
    explanation: string,
    /** The oracle's reason codes, where it gave any. */
    readonly reasons: readonly string[] = [],
    /** The URL of a similar service that delivers. Its seller chose that text. */
    readonly alternative?: string,
  ) {
    const advice = alternative ? ` A similar service delivers: ${alternative}` : "";
    super(`Payment denied (${code}): ${explanation}${advice}`);
  }
}
