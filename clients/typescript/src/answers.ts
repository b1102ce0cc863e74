/** The oracle's answers. An unknown tier or recommendation fails to parse, so it never passes. */

import * as v from "valibot";
import { Unverified } from "./errors.js";

const text = v.string();
const texts = v.array(text);
const measure = v.nullable(v.number());
const time = v.pipe(text, v.toDate());
export const Fields = v.record(text, v.unknown());

export const Recommendation = v.picklist(["BLOCK", "WARN", "ALLOW"]); // the worst first
export type Recommendation = v.InferOutput<typeof Recommendation>;

export const Tier = v.picklist(["gold", "ok", "avoid", "unrated"]);
export type Tier = v.InferOutput<typeof Tier>;

/** An offer's terms, with `amount` in atomic units. A part left out is not checked. */
export const Quote = v.object({
  payTo: v.nullish(text),
  amount: v.nullish(text),
  network: v.nullish(text),
  asset: v.nullish(text),
  scheme: v.nullish(text),
  transferMethod: v.nullish(text),
});
export type Quote = v.InferOutput<typeof Quote>;

/** A text that two quotes share only if they are equal. */
export const quoteId = (quote: Quote) =>
  JSON.stringify(Object.keys(Quote.entries).map((part) => quote[part as keyof Quote]));

export const Decision = v.object({
  kind: v.literal("decision"),
  url: text,
  quote: Quote,
  recommendation: Recommendation,
  reasons: texts,
  evidence: v.array(v.number()),
  expires_at: time,
  service: v.nullable(text),
  tier: Tier,
  ledger_size: v.number(),
  /** Of the quote's token, where it is ALLOW. */
  decimals: v.optional(v.pipe(v.number(), v.integer(), v.minValue(0), v.maxValue(36)), 6),
});
/** Read from the signed payload. The client only ever lowers it, for an ambiguous URL. */
export type Decision = v.InferOutput<typeof Decision> & {
  /** The reasons in words, unsigned. Only `decisions` gives these and the next. */
  explanations?: string[];
  /** A similar endpoint that has a signed ALLOW. */
  alternative?: string;
};

/** The tracked URLs on one path. */
export const Listings = v.object({
  kind: v.literal("listings"),
  url: text,
  listings: texts,
  complete: v.boolean(),
  expires_at: time,
});
export type Listings = v.InferOutput<typeof Listings>;

export const Decisions = v.object({
  decisions: v.array(v.unknown()),
  listings: v.unknown(),
  explanations: v.optional(v.record(text, text), {}),
  alternative: v.nullish(v.unknown()),
});

const quality = { composite: measure, tier: Tier, n_probes: v.number(), trend: measure };

export const Score = v.object({
  kind: v.literal("quality"),
  service: text,
  ...quality,
  components: v.record(text, measure),
  facts_only: measure,
  as_of: time,
  ledger_size: v.number(),
});
export type Score = v.InferOutput<typeof Score>;

/** Its `id` is the URL. */
export const Service = v.object({
  id: text,
  name: text,
  price_usdc: v.number(),
  status: text,
  ...quality,
});
export type Service = v.InferOutput<typeof Service>;

/** Its `decision` is for no particular quote, and is not signed. */
export const Endpoint = v.object({
  url: text,
  name: text,
  description: text,
  method: v.nullable(text),
  listed: v.boolean(),
  offers: v.array(Quote),
  tier: Tier,
  l0: Fields,
  l1: Fields,
  l2: Fields,
  decision: v.nullish(Recommendation),
});
export type Endpoint = v.InferOutput<typeof Endpoint>;

/** On a wallet or an agent, which has `trustScore` and `reasons`, or on a payee, with `score`. */
export const Verdict = v.object({
  kind: v.literal("verdict"),
  subject: v.object({ kind: text, network: text, id: text, claimed_wallet: v.nullish(text) }),
  chain: text,
  wallet: v.nullish(text),
  recommendation: Recommendation,
  trustScore: v.optional(v.number()),
  score: v.optional(v.number()),
  reasons: v.optional(texts, []),
  degraded: v.boolean(),
  manualOverride: v.boolean(),
  scoredAt: time,
  trustEventId: text,
  signals: Fields,
});
export type Verdict = v.InferOutput<typeof Verdict>;

export const Reasons = v.record(text, v.record(text, v.object({ meaning: text, fix: text })));

/** The value, if it has this shape. Throws Unverified. */
export function shaped<T>(shape: v.GenericSchema<unknown, T>, value: unknown): T {
  const read = v.safeParse(shape, value, { abortEarly: true });
  if (read.success) return read.output;
  const where = v.getDotPath(read.issues[0]) ?? "its top";
  throw new Unverified(`The answer is not in Probelog's shape, at ${where}. Check the URL.`);
}
