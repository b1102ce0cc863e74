/** Which payments may go ahead. Whatever a policy does not allow by name, it denies. */

import * as v from "valibot";
import type { Decision, Quote, Verdict } from "./answers.js";
import { comparable } from "./challenge.js";
import { ApiError, PaymentDenied, ProbelogError, Unreachable, Unverified } from "./errors.js";
import { inUsdc, USDC_ASSETS } from "./spending.js";

const VERDICT_LIFE_MS = 5 * 60_000;
const NOT_USDC = "it must be an amount of USDC, such as 0.01";

const usdc = v.pipe(
  v.union([v.number(), v.string()], NOT_USDC),
  v.check((amount) => /^\s*(\d{0,9}\.\d+|\d{1,9})\s*$/.test(String(amount)), NOT_USDC),
  v.transform((amount) => BigInt(Math.round(Number(amount) * 1e6))),
);
const flag = v.optional(v.boolean());

/** The options that the gate takes too. */
export const OptOuts = v.strictObject({
  allowWarn: flag,
  allowDegraded: flag,
  allowStale: flag,
  allowBadSignature: flag,
  allowUnreachable: flag,
});
export type OptOuts = v.InferOutput<typeof OptOuts>;

export const Policy = v.strictObject({
  ...OptOuts.entries,
  /** Up to what price each reason is accepted. A WARN passes only if all of its reasons do. */
  acceptWarn: v.optional(v.record(v.string(), usdc), {}),
  maxPayment: v.optional(usdc),
  /** In any 24 hours, as is the next. */
  maxPerHost: v.optional(usdc),
  maxPerDay: v.optional(usdc),
  /** Asks for this tier as well. */
  minTier: v.optional(v.picklist(["gold", "ok"])),
  /** The ways to pay that may pass. A bare `exact` is on a chain with one way, such as Solana. */
  schemes: v.optional(v.array(v.string()), ["exact/eip3009", "exact"]),
  /** Networks, or CAIP-2 namespaces such as "solana", on which your wallet cannot pay. */
  skipNetworks: v.optional(v.array(v.string()), []),
});
export type Policy = v.InferInput<typeof Policy>;
/** A policy once checked, with its amounts in atomic units. */
export type Rules = v.InferOutput<typeof Policy>;

/** Checks options, and refuses an unknown one, since a misspelt cap would be no cap. */
export function checked<T>(shape: v.GenericSchema<unknown, T>, options: unknown): T {
  const read = v.safeParse(shape, options);
  if (read.success) return read.output;
  const [issue] = read.issues;
  const why = issue.expected === "never" ? "there is no such option" : issue.message;
  throw new ProbelogError(`The policy's ${v.getDotPath(issue) ?? "shape"} is wrong: ${why}.`);
}

export function skips({ skipNetworks }: Rules, offer: unknown): boolean {
  const network = v.is(v.object({ network: v.string() }), offer) ? offer.network : "";
  return skipNetworks.some((skipped) => [network, network.split(":")[0]].includes(skipped));
}

/** The amount if it may be paid, or why not. There is no decision after an allowed failure. */
export function judgeOffer(
  rules: Rules,
  quote: Quote,
  decision?: Decision,
): bigint | PaymentDenied {
  let amount = BigInt(quote.amount ?? 0);
  let priced = USDC_ASSETS.has(comparable(quote.asset));
  if (!priced && decision?.recommendation === "ALLOW") {
    // Probelog pays only in dollar tokens, so its ALLOW tells what an amount is worth.
    const dollar = 10n ** BigInt(decision.decimals);
    [amount, priced] = [(amount * 1_000_000n + dollar - 1n) / dollar, true];
  }
  const denied = decision && judgeDecision(rules, decision, priced ? amount : undefined);
  if (denied) return denied;
  const { maxPayment, maxPerHost, maxPerDay, schemes } = rules;
  const method = quote.scheme === "exact" && quote.transferMethod;
  const scheme = method ? `exact/${method}` : String(quote.scheme);
  if (!schemes.includes(scheme)) {
    const named = JSON.stringify(scheme.slice(0, 80));
    return new PaymentDenied(
      "scheme",
      `an offer is paid by ${named}, which the policy's schemes lack.`,
    );
  }
  if (!priced && (maxPayment ?? maxPerHost ?? maxPerDay) !== undefined) {
    return new PaymentDenied("asset", "an offer is not in USDC, so the caps cannot count it.");
  }
  if (maxPayment === undefined || amount <= maxPayment) return amount;
  const why = `${inUsdc(amount)} is over the cap of ${inUsdc(maxPayment)} for a payment.`;
  return new PaymentDenied("payment_cap", why);
}

function judgeDecision(rules: Rules, decision: Decision, price: bigint | undefined) {
  const { recommendation, reasons, url, tier } = decision;
  const stale = judgeAge(rules, decision.expires_at.getTime());
  if (stale) return stale;
  const accepts = (reason: string) =>
    Object.entries(rules.acceptWarn).some(
      ([name, limit]) => name === reason && price !== undefined && price <= limit,
    );
  const accepted = rules.allowWarn || (reasons.length > 0 && reasons.every(accepts));
  const denied = judgeWord(decision, url, accepted);
  if (denied || !rules.minTier || ["gold", rules.minTier].includes(tier)) return denied;
  const why = `${url} is ${tier} (${recommendation}), and the policy asks for ${rules.minTier}.`;
  return new PaymentDenied("tier", why, reasons);
}

/** Why a payer is turned away, if it is. */
export function judgePayer(rules: OptOuts, verdict: Verdict): PaymentDenied | undefined {
  // A degraded BLOCK says nothing of the wallet, unless the seller's own list made it.
  if (verdict.degraded && !verdict.manualOverride) {
    if (rules.allowDegraded) return undefined;
    return new PaymentDenied("degraded", "the oracle could not read the chain.");
  }
  const stale = judgeAge(rules, verdict.scoredAt.getTime() + VERDICT_LIFE_MS);
  return stale ?? judgeWord(verdict, verdict.subject.id, rules.allowWarn);
}

type Word = Pick<Decision, "recommendation" | "reasons" | "explanations" | "alternative">;

function judgeWord(word: Word, subject: string, warnPasses = false) {
  const { recommendation: found, reasons, explanations = [], alternative } = word;
  if (found === "ALLOW" || (found === "WARN" && warnPasses)) return undefined;
  const says = `Probelog says ${found} for ${subject} (${reasons.join(", ") || "a low score"}).`;
  return new PaymentDenied(
    found.toLowerCase(),
    [says, ...explanations].join(" "),
    reasons,
    alternative,
  );
}

function judgeAge({ allowStale }: OptOuts, expiresMs: number) {
  if (allowStale || Date.now() <= expiresMs) return undefined;
  const when = new Date(expiresMs).toISOString();
  return new PaymentDenied(
    "stale",
    `the answer expired at ${when}. The oracle lags, or a clock is wrong.`,
  );
}

/** For `catch`: throws a failure of the oracle as a denial, unless the policy allows it. */
export const denyFailure =
  (rules: OptOuts) =>
  (error: unknown): undefined => {
    if (!(error instanceof ProbelogError)) throw error;
    const [code, allowed] = kindOfFailure(rules, error);
    if (!allowed) throw new PaymentDenied(code, error.message);
  };

function kindOfFailure(rules: OptOuts, error: ProbelogError): [code: string, allowed?: boolean] {
  const { code = "", status = 0 } = error instanceof ApiError ? error : {};
  if (error instanceof Unverified) return ["bad_signature"]; // if allowed, it was unreadable too
  if (["not_ready", "unavailable"].includes(code)) return ["degraded", rules.allowDegraded];
  if (error instanceof Unreachable || status >= 500) return ["unreachable", rules.allowUnreachable];
  return ["refused"]; // the other party can provoke a 400 or a 429, so nothing allows these
}
