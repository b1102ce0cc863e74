/** The API client. Of a signed answer it believes only the payload, and only for its question. */

import * as v from "valibot";
import {
  Decision,
  Decisions,
  Endpoint,
  Fields,
  Listings,
  Quote,
  quoteId,
  Reasons,
  type Recommendation,
  Score,
  Service,
  shaped,
  Tier,
  Verdict,
} from "./answers.js";
import { attempt, type Bytes, bodyOf, textOf } from "./bytes.js";
import { ApiError, ProbelogError, Unreachable, Unverified } from "./errors.js";
import { payloadOf, readKey, verifyInclusion, verifySigned } from "./signatures.js";
import type { Usdc } from "./spending.js";
import { chooseListings, firstExpiry, mayMean, publicPart, queryOf, worstOf } from "./urls.js";

const MAX_ANSWER_BYTES = 64 * 1024 * 1024;
const MAX_KEPT = 1024;
const Failure = v.object({ error: v.string(), reason: v.optional(v.string(), "") });
const NOT_OURS = {
  error: "",
  reason: "Check that the oracle's URL is that of a running Probelog.",
};

export interface ProbelogOptions {
  /** Pins the scorecard key: the text of /.well-known/probelog-pubkey. */
  key?: string;
  /** Pins the log's key: the text of /log/vkey. */
  logKey?: string;
  apiKey?: string;
  /** For each whole answer. 10,000 by default. */
  timeoutMs?: number;
  fetch?: typeof fetch;
}

export interface SearchOptions {
  maxPrice?: Usdc;
  tier?: Tier;
  decision?: Recommendation;
  capability?: string;
  host?: string;
  limit?: number;
}

type Params = Record<string, string | number | null | undefined>;
type Answered = { decisions: Decision[]; listings: Listings };
type VerdictOptions = { chain?: string; wallet?: string; verify?: boolean };

export class Probelog {
  readonly url: string;
  readonly #options: ProbelogOptions;
  readonly #kept = new Map<string, Answered>(); // the oldest first

  constructor(url: string | undefined, options: ProbelogOptions = {}) {
    this.url = publicPart(url ?? "").replace(/\/+$/, "");
    this.#options = { ...options };
    if (options.key) readKey(options.key);
  }

  /** Throws unless the client was given this option. */
  needs(option: "key" | "logKey" | "apiKey"): string {
    const from = { key: "/.well-known/probelog-pubkey", logKey: "/log/vkey", apiKey: "/signup" };
    const value = this.#options[option];
    if (!value) throw new ProbelogError(`This needs the option ${option}, from ${from[option]}.`);
    return value;
  }

  /** Whether to pay this quote at the URL that you are calling. Its query stays private. */
  async decision(url: string, quote: Quote = {}): Promise<Decision> {
    requireBare(quote);
    const key = this.needs("key");
    const ask = async (url: string) =>
      decisionIn(await this.#json("/api/v1/decision", { url, ...quote }), key, url, quote);
    if (!queryOf(url).size) {
      const decision = await ask(publicPart(url));
      if (!decision.service?.includes("?")) return decision;
    }
    const listings = await this.#listings(url);
    const { urls, sure } = chooseListings(url, listings);
    return worstOf(await Promise.all(urls.map(ask)), sure, listings);
  }

  /**
   * The same for each offer of a challenge, in one request unless listings share the path.
   * Answers are kept until they expire.
   */
  async decisions(url: string, quotes: Quote[], { verify = true } = {}): Promise<Decision[]> {
    quotes.forEach(requireBare);
    const [plain, key] = [publicPart(url), verify ? this.needs("key") : undefined];
    const first = await this.#answered(plain, quotes, key);
    if (!queryOf(url).size && !first.decisions[0]?.service?.includes("?")) return first.decisions;
    const { urls, sure } = chooseListings(url, first.listings);
    const answers = await Promise.all(
      urls.map((meant) => (meant === plain ? first : this.#answered(meant, quotes, key))),
    );
    const onQuote = (at: number) => answers.flatMap(({ decisions }) => decisions[at] ?? []);
    return quotes.map((_, at) => worstOf(onQuote(at), sure, first.listings));
  }

  /** Null until a purchase has counted. Where scores are sold, give the client a paying `fetch`. */
  async score(url: string): Promise<Score | null> {
    const [key, service] = [this.needs("key"), await this.#surelyMeant(url)];
    const answer = service && (await this.#json("/score", { service }).catch(nullIfMissing));
    if (!service || !answer) return null;
    const score = shaped(Score, await verifySigned(answer, key));
    if (service.includes("?") ? score.service === service : mayMean(service, score.service)) {
      return score;
    }
    throw new Unverified("The signed score is about another endpoint.");
  }

  /** Null until a purchase has counted. It is not signed. */
  async tier(url: string): Promise<Tier | null> {
    const meant = await this.#surelyMeant(url);
    const answer =
      meant && (await this.#json(`/tier/${encodeURIComponent(meant)}`).catch(nullIfMissing));
    return answer ? shaped(v.object({ tier: Tier }), answer).tier : null;
  }

  /** Every endpoint that the oracle has bought from, best first. */
  async services(): Promise<Service[]> {
    return shaped(v.array(Service), await this.#json("/api/services"));
  }

  /** Endpoints that fit these words, in the oracle's order. */
  async search(words: string, options: SearchOptions = {}): Promise<Endpoint[]> {
    const answer = await this.#json("/api/v1/endpoints", { q: words, limit: 100, ...options });
    return shaped(v.object({ endpoints: v.array(Endpoint) }), answer).endpoints;
  }

  /** Whether to accept this wallet as a customer. Needs an API key, as do the next two. */
  wallet(address: string, options: Omit<VerdictOptions, "wallet"> = {}): Promise<Verdict> {
    return this.#verdict("wallet", address, options);
  }

  /** Whether to pay this wallet. */
  payee(address: string, options: Pick<VerdictOptions, "chain"> = {}): Promise<Verdict> {
    return this.#verdict("payee", address, options);
  }

  /** Whether to accept this ERC-8004 agent. */
  agent(id: number | string, options: Omit<VerdictOptions, "verify"> = {}): Promise<Verdict> {
    return this.#verdict("agent", String(id), options);
  }

  /** A ledger entry, proved to be under the current checkpoint or that of a sealed `day`. */
  async event(seq: number, { day }: { day?: string } = {}): Promise<Record<string, unknown>> {
    const [logKey, path] = [this.needs("logKey"), `/api/v1/events/${Number(seq)}`];
    const entry = await this.#send(path);
    const proof = textOf(await this.#send(`${path}/proof`, { day }));
    if ((await verifyInclusion(entry, proof, logKey)) !== Number(seq)) {
      throw new Unverified("The proof is for another entry.");
    }
    return shaped(Fields, parsed(entry));
  }

  /** Each reason code in words, by the kind of answer: `decision`, `wallet`, `l0` and more. */
  async reasons() {
    return shaped(Reasons, await this.#json("/api/v1/reasons"));
  }

  async #answered(url: string, quotes: Quote[], key: string | undefined): Promise<Answered> {
    const question = JSON.stringify([url, quotes.map(quoteId), key]);
    const kept = this.#kept.get(question);
    if (kept && new Date() < firstExpiry([kept.listings, ...kept.decisions])) return kept;
    const accepts = quotes.map(({ transferMethod, ...terms }) =>
      transferMethod ? { ...terms, extra: { assetTransferMethod: transferMethod } } : terms,
    );
    const body = { url, accepts, listings: true };
    const answer = shaped(Decisions, parsed(await this.#send("/api/v1/decisions", {}, body)));
    if (answer.decisions.length !== quotes.length) {
      throw new Unverified("The answer does not have one decision for each offer.");
    }
    const words = new Map(Object.entries(answer.explanations));
    const alternative = await alternativeIn(answer.alternative, key);
    const decisions = await Promise.all(
      quotes.map(async (quote, at) => {
        const decision = await decisionIn(answer.decisions[at], key, url, quote);
        const explanations = decision.reasons.flatMap((code) => words.get(code) ?? []);
        return { ...decision, explanations, alternative };
      }),
    );
    const answered = { decisions, listings: await listingsIn(answer.listings, key, url) };
    this.#kept.delete(question);
    const [oldest = ""] = this.#kept.set(question, answered).keys();
    if (this.#kept.size > MAX_KEPT) this.#kept.delete(oldest);
    return answered;
  }

  async #listings(of: string): Promise<Listings> {
    const url = publicPart(of);
    return listingsIn(await this.#json("/api/v1/listings", { url }), this.#options.key, url);
  }

  async #surelyMeant(url: string): Promise<string | undefined> {
    if (!queryOf(url).size) return publicPart(url);
    const { urls, sure } = chooseListings(url, await this.#listings(url));
    return sure ? urls[0] : undefined;
  }

  async #verdict(kind: string, given: string, { chain, wallet, verify = true }: VerdictOptions) {
    const [name, key] = [given.trim().toLowerCase(), verify ? this.needs("key") : undefined];
    if (!/^[0-9a-z]+$/.test(name)) {
      throw new ProbelogError("An address is 0x and 40 hex digits, and an agent's id a number.");
    }
    const answer = await this.#json(`/api/v1/${kind}s/${name}/score`, { chain, wallet });
    const verdict = shaped(Verdict, await payloadIn(answer, key));
    const unpadded = (id: string) => id.replace(/^0+/, "");
    const { subject } = verdict;
    if (subject.kind === kind && unpadded(subject.id) === unpadded(name)) {
      if (fits(verdict, chain ?? "base", wallet?.trim().toLowerCase())) return verdict;
    }
    throw new Unverified("The signed verdict is about another subject, wallet or chain.");
  }

  async #json(path: string, params?: Params): Promise<unknown> {
    return parsed(await this.#send(path, params));
  }

  async #send(path: string, params: Params = {}, json?: object): Promise<Bytes> {
    const { apiKey, timeoutMs = 10_000, fetch = globalThis.fetch } = this.#options;
    const url = new URL(this.url + path);
    for (const [name, value] of Object.entries(params)) {
      if (value != null) url.searchParams.set(name, String(value));
    }
    const headers: Record<string, string> = json ? { "content-type": "application/json" } : {};
    if (apiKey) headers.authorization = `Bearer ${apiKey.trim()}`;
    const signal = AbortSignal.timeout(timeoutMs);
    const post = json && { method: "POST", body: JSON.stringify(json) };
    let response: Response, body: Bytes;
    try {
      response = await fetch(url.href, { ...post, headers, signal, redirect: "manual" });
      body = await bodyOf(response, MAX_ANSWER_BYTES, signal);
    } catch (cause) {
      if (cause instanceof ProbelogError) throw cause; // a guarded `fetch` would not buy the answer
      throw new Unreachable(`Probelog at ${this.url} gave no whole answer in time.`, { cause });
    }
    if (response.status === 200) return body;
    const { error, reason } = attempt(() => v.parse(Failure, parsed(body))) ?? NOT_OURS;
    throw new ApiError(response.status, error, reason);
  }
}

const parsed = (body: Bytes): unknown => attempt(() => JSON.parse(textOf(body)));

/** Only a quote is ever sent, since the rest of an offer may repeat the caller's query. */
function requireBare(quote: Quote) {
  const parts = Object.keys(Quote.entries);
  if (Object.keys(quote).every((part) => parts.includes(part))) return;
  throw new ProbelogError(`A quote has only ${parts.join(", ")}. Give whole offers to the guard.`);
}

/** What the answer signs, verified if there is a key. */
const payloadIn = (answer: unknown, key: string | undefined) =>
  key ? verifySigned(answer, key) : payloadOf(answer);

async function decisionIn(answer: unknown, key: string | undefined, url: string, quote: Quote) {
  const decision = shaped(Decision, await payloadIn(answer, key));
  if (decision.url === url && quoteId(decision.quote) === quoteId(quote)) return decision;
  throw new Unverified("The signed decision is about another URL or quote.");
}

async function listingsIn(answer: unknown, key: string | undefined, url: string) {
  const listings = shaped(Listings, await payloadIn(answer, key));
  if (listings.url === url) return listings;
  throw new Unverified("The signed listings are about another URL.");
}

/** The service that this decision is on, if it is a fresh ALLOW. */
async function alternativeIn(answer: unknown, key: string | undefined) {
  if (!answer) return undefined;
  const { recommendation, expires_at, service } = shaped(Decision, await payloadIn(answer, key));
  return recommendation === "ALLOW" && expires_at > new Date() && service ? service : undefined;
}

/** Whether a verdict is for this chain, in any spelling, and this claim of a wallet. */
function fits({ subject, ...verdict }: Verdict, chain: string, wallet: string | undefined) {
  const asked = chain
    .trim()
    .toLowerCase()
    .replace(/[\s_]+/g, "-")
    .replace(/-mainnet$/, "");
  if (asked !== verdict.chain && ![asked, `eip155:${asked}`].includes(subject.network))
    return false;
  if (subject.claimed_wallet) return subject.claimed_wallet === wallet;
  return !wallet || !verdict.wallet || verdict.wallet === wallet;
}

function nullIfMissing(error: unknown): null {
  if (error instanceof ApiError && error.code === "not_found") return null;
  throw error;
}
