/** A 402's offers, read as a payer would read them, and written back without those that fail. */

import * as v from "valibot";
import { type Quote, quoteId } from "./answers.js";
import { attempt, type Bytes, bodyOf, fromBase64, textOf, toBase64, utf8 } from "./bytes.js";
import { PaymentDenied } from "./errors.js";

export const PAYMENT_HEADERS = ["payment-signature", "x-payment"];
const CHALLENGE_HEADER = "payment-required";
const MAX_BYTES = 1024 * 1024;
const MAX_DEPTH = 200;
const MAX_OFFERS = 32;
const MAX_WAIT_MS = 60_000;
const ONE_TRANSFER = ["authorization", "upfront"]; // the flows that Probelog buys by

const term = v.pipe(v.string(), v.regex(/^[!-~]{1,256}$/));
const amount = v.nullish(v.pipe(v.string(), v.regex(/^[0-9]{1,78}$/)));
const Offer = v.object({
  scheme: term,
  network: term,
  asset: term,
  payTo: v.nullish(term),
  amount,
  maxAmountRequired: amount,
  // Some payers read these two spellings too.
  pay_to: v.nullish(term),
  max_amount_required: amount,
  extra: v.nullish(
    v.object({
      assetTransferMethod: v.nullish(term),
      paymentFlow: v.nullish(term),
      verifyingContract: v.nullish(v.string()),
    }),
  ),
});

type Terms = { x402Version?: unknown; accepts: unknown[] };

export interface Challenge {
  /** The offers of the header (version 2), then those of the body (version 1), if it has them. */
  copies: unknown[][];
  /** The same 402 with only these offers, written anew so that no parser finds any other. */
  keeping(copies: unknown[][]): Response;
}

/** Throws PaymentDenied for one that is huge, deeply nested, or unlike in header and body. */
export async function readChallenge(response: Response): Promise<Challenge> {
  const body = await bodyOf(response, MAX_BYTES, AbortSignal.timeout(MAX_WAIT_MS)).catch(
    (error) => {
      throw error instanceof RangeError ? unreadable(error.message) : error;
    },
  );
  const header = response.headers.get(CHALLENGE_HEADER) ?? "";
  if (header.length > MAX_BYTES) throw unreadable(`it is over ${MAX_BYTES} bytes`);
  const [inHeader, inBody] = [termsIn(attempt(() => fromBase64(header))), termsIn(body)];
  if (header && !inHeader) {
    throw unreadable("its PAYMENT-REQUIRED header is not a list of offers in base64");
  }
  if (inHeader && inBody && !agree(inHeader, inBody)) {
    throw unreadable("its header and its body give different offers");
  }
  return {
    copies: [inHeader, inBody].flatMap((terms) => (terms ? [terms.accepts] : [])),
    keeping(copies) {
      const written = (terms: Terms, accepts: unknown) =>
        utf8(JSON.stringify({ ...terms, accepts }));
      const headers = new Headers(response.headers);
      for (const name of ["content-encoding", "content-length", "transfer-encoding"]) {
        headers.delete(name);
      }
      if (inHeader) headers.set(CHALLENGE_HEADER, toBase64(written(inHeader, copies[0])));
      return new Response(inBody ? written(inBody, copies.at(-1)) : body, { status: 402, headers });
    },
  };
}

/** Undefined unless it is JSON that has offers. */
function termsIn(data: Bytes | undefined): Terms | undefined {
  const text = data ? textOf(data) : "";
  if (/^\s*[[{]/.test(text)) requireShallow(text);
  const terms = attempt(() => JSON.parse(text));
  if (!Array.isArray(terms?.accepts) || !terms.accepts.length) return undefined;
  requireFew(terms.accepts);
  return terms;
}

function requireShallow(json: string) {
  let [depth, inString] = [0, false];
  for (const [mark] of json.matchAll(/\\.|["[\]{}]/g)) {
    if (mark === '"') inString = !inString;
    else if (!inString && mark.length === 1) depth += "[{".includes(mark) ? 1 : -1;
    if (depth > MAX_DEPTH) throw unreadable(`its JSON is nested over ${MAX_DEPTH} deep`);
  }
}

/** A body in another version may lack some offers. Only CAIP-2 networks can be compared. */
function agree(header: Terms, body: Terms): boolean {
  const quotes = ({ accepts }: Terms) => accepts.map(quoteOf).filter(isQuote);
  const caip2 = [header, body].flatMap(quotes).every(({ network }) => network?.includes(":"));
  const compared = ({ payTo, asset, network, ...rest }: Quote) =>
    quoteId({
      ...rest,
      payTo: comparable(payTo),
      asset: comparable(asset),
      network: caip2 ? network : null,
    });
  const ours = new Set(quotes(header).map(compared));
  const theirs = new Set(quotes(body).map(compared));
  const mayLack = header.x402Version !== body.x402Version;
  return [...theirs].every((one) => ours.has(one)) && (mayLack || theirs.size === ours.size);
}

/** Only a hexadecimal address is the same in any letter case. */
export const comparable = (address?: string | null) =>
  address?.startsWith("0x") ? address.toLowerCase() : (address ?? "");

export const isQuote = (read: Quote | PaymentDenied): read is Quote => !(read instanceof Error);

/** An offer's terms, or why they cannot be told. */
export function quoteOf(written: unknown): Quote | PaymentDenied {
  const read = v.safeParse(Offer, written);
  if (!read.success)
    return unreadable(`an offer has a bad ${v.getDotPath(read.issues[0]) ?? "shape"}`);
  const offer = read.output;
  const payTo = sole(offer.payTo, offer.pay_to);
  const amount = sole(offer.amount, offer.maxAmountRequired, offer.max_amount_required);
  if (!payTo || !amount)
    return unreadable("an offer does not name exactly one payee and one amount");
  const { network, asset, scheme } = offer;
  return { payTo, amount, network, asset, scheme, transferMethod: transferMethod(offer) };
}

function sole(...spellings: (string | null | undefined)[]) {
  const [first, ...others] = new Set(spellings.filter(Boolean));
  return others.length ? undefined : first;
}

/** How the money would move, where the offer or its scheme says so. */
function transferMethod({ scheme, asset, extra }: v.InferOutput<typeof Offer>) {
  const { assetTransferMethod: named, paymentFlow, verifyingContract } = extra ?? {};
  if (named && named !== "eip3009") return named;
  if (paymentFlow && !ONE_TRANSFER.includes(paymentFlow)) return paymentFlow;
  // The signature would be for a contract other than the token.
  if (comparable(verifyingContract || asset) !== comparable(asset)) return "gateway";
  return scheme === "exact" && /^0x.{40}$/.test(asset) ? "eip3009" : named;
}

export function requireFew({ length }: readonly unknown[]) {
  if (!length || length > MAX_OFFERS) {
    throw unreadable(`it has ${length} offers to judge, and needs 1 to ${MAX_OFFERS}`);
  }
}

export const unreadable = (why: string) =>
  new PaymentDenied("unreadable", `the challenge cannot be judged: ${why}.`);
