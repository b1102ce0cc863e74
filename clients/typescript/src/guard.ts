/**
 * The spend guard. It judges a 402 at the URL really requested, before a payer reads it: it asks
 * the oracle about all the offers at once, applies the policy to each, and counts the dearest that
 * is left against the caps. `clients/cases.json` has a case for each behaviour.
 */

import { quoteId } from "./answers.js";
import {
  isQuote,
  PAYMENT_HEADERS,
  quoteOf,
  readChallenge,
  requireFew,
  unreadable,
} from "./challenge.js";
import type { Probelog } from "./client.js";
import { PaymentDenied } from "./errors.js";
import { checked, denyFailure, judgeOffer, Policy, type Rules, skips } from "./policy.js";
import { dearest, type Hold, Spending } from "./spending.js";
import { publicPart } from "./urls.js";

type Fetch = typeof fetch;

/** The amount of an offer that may be paid, or why it may not. */
type Ruling = bigint | PaymentDenied;

/** What one request counts against the caps, and whether a payment has left on that count. */
type Tab = { hold?: Hold; used?: boolean };

// Where every offer fails: a BLOCK, or else the offer that came nearest to passing.
const MOST_TELLING = "block payment_cap asset scheme tier warn stale unreadable".split(" ");

/** Leaves a payer only the offers that pass, and throws PaymentDenied if none does. */
export class SpendGuard {
  readonly #oracle: Probelog;
  readonly #rules: Rules;
  readonly #spending: Spending;

  constructor(oracle: Probelog, policy: Policy = {}) {
    this.#oracle = oracle;
    this.#rules = checked(Policy, policy);
    this.#spending = new Spending(this.#rules);
    if (!this.#rules.allowBadSignature) oracle.needs("key");
  }

  /** A `fetch` to put beneath a payer. Each challenge that passes counts against the caps. */
  fetch(inner: Fetch = fetch): Fetch {
    return (input, init) => this.#send(inner, {}, input, init);
  }

  /** Runs one request of a payer on a guarded `fetch`, and counts only the payments that leave. */
  async paying<T>(request: (guarded: Fetch) => Promise<T>, inner: Fetch = fetch): Promise<T> {
    const tab: Tab = {};
    try {
      return await request((input, init) => this.#send(inner, tab, input, init));
    } finally {
      if (tab.hold && !tab.used) this.#spending.release(tab.hold);
    }
  }

  /** Those of a challenge's `accepts` that may be paid. Pay one of them, once. */
  async steer<Offer>(url: string, offers: Offer[]): Promise<Offer[]> {
    return (await this.#steer(url, [offers], {})).flat();
  }

  /** Throws unless all may be paid, for a payer that chooses among them itself. */
  async check(url: string, offers: unknown[]): Promise<void> {
    const payable = offers.filter((offer) => !skips(this.#rules, offer));
    requireFew(payable);
    const rulings = await this.#rule(url, payable);
    if (!rulings.every(passed)) throw mostTelling(rulings);
    this.#spending.hold(hostOf(url), [dearest(rulings)]);
  }

  async #send(inner: Fetch, tab: Tab, ...[input, init]: Parameters<Fetch>): Promise<Response> {
    const request = input instanceof Request ? input : undefined;
    const headers = new Headers(init?.headers ?? request?.headers);
    const pays = PAYMENT_HEADERS.some((name) => headers.has(name));
    if (pays && tab.hold) {
      // The SDK signs again when a hook says that it has recovered.
      if (tab.used) this.#spending.hold(tab.hold.host, [tab.hold.amount]);
      tab.used = true;
    }
    // A redirect that was followed would hand the payment to a URL that nobody judged.
    const response = await inner(input, pays ? { ...init, redirect: "manual" } : init);
    if (response.status !== 402) return response;
    try {
      const { copies, keeping } = await readChallenge(response);
      if (pays && !copies.length) return keeping([]); // declined, with nothing more to sign
      const url = response.url || (request?.url ?? String(input));
      return keeping(await this.#steer(url, copies, tab, response.redirected));
    } catch (error) {
      if (!pays || !(error instanceof PaymentDenied)) throw error;
      const why = `the seller has your first payment, and asks for another. ${error.message}`;
      throw new PaymentDenied("already_paid", why, error.reasons);
    }
  }

  /** Each copy of a challenge's offers without those that fail. The first must keep one. */
  async #steer<Offer>(url: string, copies: Offer[][], tab: Tab, redirected = false) {
    const [first = []] = copies;
    requireFew(first);
    const rulings = await this.#rule(url, copies.flat());
    const amounts = rulings.slice(0, first.length).filter(passed);
    if (!amounts.length) throw mostTelling(rulings.slice(0, first.length));
    if (redirected) {
      // The payer would send its payment to the first URL, which did not make these offers.
      const why = `the request was redirected to ${publicPart(url)}. To pay there, request that URL.`;
      throw new PaymentDenied("redirected", why);
    }
    let most = dearest(amounts);
    if (!tab.hold) {
      tab.hold = this.#spending.hold(hostOf(url), amounts);
      most = tab.hold.amount;
    }
    const passes = rulings.map((ruling) => passed(ruling) && ruling <= most);
    return copies.map((offers) => offers.filter(() => passes.shift()));
  }

  /** One ruling for each offer, the caps on a host and a day aside. Throws if the oracle fails. */
  async #rule(url: string, offers: unknown[]): Promise<Ruling[]> {
    const rules = this.#rules;
    const read = offers.map((offer) =>
      skips(rules, offer)
        ? unreadable("it has no offer on a network that the policy takes")
        : quoteOf(offer),
    );
    const distinct = new Map(read.filter(isQuote).map((quote) => [quoteId(quote), quote]));
    if (!distinct.size) return read.filter((one) => one instanceof PaymentDenied);
    const [ids, quotes] = [[...distinct.keys()], [...distinct.values()]];
    requireFew(quotes);
    const decisions = await this.#oracle
      .decisions(url, quotes, { verify: !rules.allowBadSignature })
      .catch(denyFailure(rules));
    return read.map((one) =>
      isQuote(one) ? judgeOffer(rules, one, decisions?.[ids.indexOf(quoteId(one))]) : one,
    );
  }
}

const passed = (ruling: Ruling) => typeof ruling === "bigint";

const hostOf = (url: string) => new URL(url).hostname.replace(/\.+$/, "");

function mostTelling(rulings: Ruling[]): PaymentDenied | undefined {
  const rank = ({ code }: PaymentDenied) => MOST_TELLING.indexOf(code);
  const denials = rulings.filter((ruling) => ruling instanceof PaymentDenied);
  return denials.sort((a, b) => rank(a) - rank(b) || a.reasons.length - b.reasons.length)[0];
}
