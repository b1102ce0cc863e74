/**
 * The request gate: middleware that judges a payer's wallet before the paywall settles.
 * Put it before the paywall. A request with no payment goes through, to get its 402.
 */

import type { IncomingMessage, ServerResponse } from "node:http";
import { PAYMENT_HEADERS } from "./challenge.js";
import type { Probelog } from "./client.js";
import { PaymentDenied } from "./errors.js";
import { payerOf } from "./payers.js";
import { checked, denyFailure, judgePayer, OptOuts } from "./policy.js";

const HOUR_MS = 3_600_000;
const MAX_CUSTOMERS = 1000;
const PAYERS_OWN = ["block", "warn", "unreadable", "unsigned"];
const RECEIPT_HEADERS = ["payment-response", "x-payment-response"];
const REFUSAL_HEADERS = { "content-type": "application/json", "cache-control": "no-store" };
const UNCHECKED = "The payer could not be checked, and nothing was charged. Try again later.";

export interface GateOptions extends OptOuts {
  chain?: string;
  /** How many payments that only a chain can check may go unsettled in an hour. 5 by default. */
  unprovedPerHour?: number;
}

/** A refusal to send, or else what to call with the application's answer. */
type Outcome =
  | { status: number; body: string }
  | { answered(status: number, hasHeader: (name: string) => boolean): void };

/** Middleware for Express. `oracle` needs a `key` and an `apiKey`. */
export function expressGate(oracle: Probelog, options?: GateOptions) {
  const gate = new Gate(oracle, options);
  return (request: IncomingMessage, response: ServerResponse, next: (error?: unknown) => void) => {
    gate
      .judge((name) => request.headers[name]?.toString())
      .then((outcome) => {
        if ("body" in outcome)
          return response.writeHead(outcome.status, REFUSAL_HEADERS).end(outcome.body);
        response.on("finish", () =>
          outcome.answered(response.statusCode, (name) => response.hasHeader(name)),
        );
        return next();
      }, next);
  };
}

/** Middleware for Hono. `oracle` needs a `key` and an `apiKey`. */
export function honoGate(oracle: Probelog, options?: GateOptions) {
  const gate = new Gate(oracle, options);
  return async (context: { req: { raw: Request }; res: Response }, next: () => Promise<void>) => {
    const outcome = await gate.judge((name) => context.req.raw.headers.get(name));
    if ("body" in outcome)
      return new Response(outcome.body, { status: outcome.status, headers: REFUSAL_HEADERS });
    await next();
    return outcome.answered(context.res.status, (name) => context.res.headers.has(name));
  };
}

class Gate {
  readonly #oracle: Probelog;
  readonly #rules: OptOuts;
  readonly #chain?: string;
  readonly #unprovedPerHour: number;
  // The look-ups of unsettled payments: those of strangers, and of each wallet that has settled.
  readonly #strangers = new Set<{ at: number }>();
  readonly #customers = new Map<string, Set<{ at: number }>>(); // the latest to settle comes last

  constructor(oracle: Probelog, { chain, unprovedPerHour = 5, ...optOuts }: GateOptions = {}) {
    this.#oracle = oracle;
    this.#rules = checked(OptOuts, optOuts);
    this.#chain = chain;
    this.#unprovedPerHour = unprovedPerHour;
    oracle.needs("apiKey");
    if (!optOuts.allowBadSignature) oracle.needs("key");
  }

  async judge(header: (name: string) => string | null | undefined): Promise<Outcome> {
    const payments = PAYMENT_HEADERS.flatMap((name) => header(name) || []);
    if (!payments.length) return { answered() {} };
    try {
      const { wallet, proved } = await payerOf(payments);
      const settled = proved ? undefined : this.#countUnproved(wallet);
      const verdict = await this.#oracle
        .wallet(wallet, { chain: this.#chain, verify: !this.#rules.allowBadSignature })
        .catch(denyFailure(this.#rules));
      const denied = verdict && judgePayer(this.#rules, verdict);
      if (denied) return refusal(denied);
      return {
        answered(status, hasHeader) {
          if (status < 400 && RECEIPT_HEADERS.some(hasHeader)) settled?.();
        },
      };
    } catch (error) {
      if (error instanceof PaymentDenied) return refusal(error);
      throw error;
    }
  }

  /**
   * Counts a payment that only a chain can check, and gives what takes it back once it settles.
   * Anyone can make one up, and each look-up is public and costs quota. A wallet that has settled
   * here gets the allowance to itself, so that strangers cannot shut it out.
   */
  #countUnproved(wallet: string) {
    const [lookUp, unsettled] = [
      { at: Date.now() },
      this.#customers.get(wallet) ?? this.#strangers,
    ];
    for (const old of unsettled) if (old.at <= lookUp.at - HOUR_MS) unsettled.delete(old);
    if (unsettled.size >= this.#unprovedPerHour) {
      const why = "too many payments that only a chain can check went unsettled in the last hour.";
      throw new PaymentDenied("unproved", why);
    }
    unsettled.add(lookUp);
    return () => {
      unsettled.delete(lookUp);
      const own = this.#customers.get(wallet) ?? new Set();
      this.#customers.delete(wallet);
      const [oldest = ""] = this.#customers.set(wallet, own).keys();
      if (this.#customers.size > MAX_CUSTOMERS) this.#customers.delete(oldest);
    };
  }
}

function refusal({ code, message }: PaymentDenied): Outcome {
  if (PAYERS_OWN.includes(code)) {
    return { status: 403, body: JSON.stringify({ error: "payer_denied", reason: message }) };
  }
  // The oracle's address and the state of the seller's key are not the payer's business.
  console.warn(message);
  return { status: 503, body: JSON.stringify({ error: "payer_unchecked", reason: UNCHECKED }) };
}
