import { wrapFetchWithPayment } from "@x402/fetch";
import { type PayingArguments, setUp } from "./paying.js";

/** A `fetch` that pays with the official `@x402/fetch`, behind the guard. */
export function payingFetch(...given: PayingArguments): typeof fetch {
  const { guard, payer } = setUp(...given);
  return (input, init) =>
    guard.paying((guarded) => wrapFetchWithPayment(guarded, payer)(input, init));
}
