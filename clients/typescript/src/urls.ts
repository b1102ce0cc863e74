/** What the oracle is told of a URL, and which of its listings that URL can mean. */

import { type Decision, type Listings, Recommendation } from "./answers.js";
import { attempt } from "./bytes.js";
import { ProbelogError } from "./errors.js";

const MAX_CANDIDATES = 4;
const PLACEHOLDER = /^(:|%3a|\*$)|[{[<]|%7b|%5b|%3c/;
const AMBIGUOUS = "Several listings share this path, and the query does not choose one of them.";

type Query = Map<string, string[]>;

/** The URLs to ask about, and whether the caller's surely means them. */
export type Meant = { urls: string[]; sure: boolean };

/** What the oracle may see of a URL: no query, fragment or user info. */
export function publicPart(url: string): string {
  const parsed = attempt(() => new URL(url));
  if (parsed && /^https?:$/.test(parsed.protocol)) return parsed.origin + parsed.pathname;
  throw new ProbelogError("The URL must begin with http:// or https:// and name a host.");
}

/** The same origin, and the same path or a template that it fits. Case and last slash aside. */
export function mayMean(url: string, listed: string): boolean {
  const parts = (one: string) => publicPart(one).toLowerCase().replace(/\/$/, "").split("/");
  const [given, wanted] = [parts(url), parts(listed)];
  const fits = (part: string, at: number) =>
    part === given[at] || (at > 2 && PLACEHOLDER.test(part));
  return given.length === wanted.length && wanted.every(fits);
}

/** Values by name. Names are in lower case, since some servers read them in any. */
export function queryOf(url: string): Query {
  const query: Query = new Map();
  for (const [name, value] of new URLSearchParams(/^[^#?]*(\?[^#]*)/.exec(url.trim())?.[1])) {
    query.set(name.toLowerCase(), [...(query.get(name.toLowerCase()) ?? []), value]);
  }
  return query;
}

/** The names whose values differ between two queries. */
const differences = (a: Query, b: Query) =>
  [...a.keys(), ...b.keys()].filter(
    (name) => JSON.stringify(a.get(name)) !== JSON.stringify(b.get(name)),
  );

/**
 * Which of one path's listings the URL may mean, nearest first.
 * A name on which the listings differ chooses among them. Any other is a mere argument.
 */
export function chooseListings(url: string, { listings, complete }: Listings): Meant {
  const given = queryOf(url);
  const all = listings.map((listed) => ({ listed, query: queryOf(listed) }));
  const [first, second] = all;
  if (!first || !second) return { urls: [publicPart(url)], sure: true };
  if (all.every(({ query }) => !query.size)) {
    return { urls: [publicPart(url)], sure: complete || !given.size }; // the path alone chooses
  }
  const choosers = new Set(all.flatMap(({ query }) => differences(query, first.query)));
  const fitting = all.filter(
    ({ query }) => !differences(query, given).some((n) => choosers.has(n)),
  );
  const shared = (query: Query) =>
    [...query].flatMap(([n, values]) => values.filter((one) => given.get(n)?.includes(one))).length;
  const nearest = fitting.length ? fitting : all.sort((a, b) => shared(b.query) - shared(a.query));
  const sure =
    new Set(fitting.map(({ listed }) => publicPart(listed))).size === 1 &&
    fitting.length <= MAX_CANDIDATES &&
    (complete || !differences((fitting[0] ?? first).query, given).length);
  return { urls: nearest.slice(0, MAX_CANDIDATES).map(({ listed }) => listed), sure };
}

/** The worst decision on the listings that a URL may mean, with every reason that is as bad. */
export function worstOf(decisions: Decision[], sure: boolean, listings: Listings): Decision {
  const rank = (one: Decision) => Recommendation.options.indexOf(one.recommendation);
  let worst = decisions.reduce((a, b) => (rank(b) < rank(a) ? b : a));
  if (!sure) {
    const recommendation = worst.recommendation === "BLOCK" ? "BLOCK" : "WARN";
    const why = { reasons: ["ambiguous_endpoint"], explanations: [AMBIGUOUS] };
    worst = { ...worst, ...why, recommendation, tier: "unrated" };
  }
  const alike = [worst, ...decisions.filter((one) => rank(one) === rank(worst))];
  return {
    ...worst,
    reasons: [...new Set(alike.flatMap((one) => one.reasons))],
    explanations: [...new Set(alike.flatMap((one) => one.explanations ?? []))],
    expires_at: firstExpiry([listings, ...decisions]),
  };
}

export const firstExpiry = (answers: { expires_at: Date }[]) =>
  new Date(Math.min(...answers.map((one) => one.expires_at.getTime())));
