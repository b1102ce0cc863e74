/** Amounts of USDC, and a count of those signed for in the last 24 hours. */

import { PaymentDenied } from "./errors.js";

/** In whole USDC, such as 0.01 or "0.01". */
export type Usdc = number | string;

const DAY_MS = 24 * 3600 * 1000;

export const USDC_ASSETS = new Set([
  "0x833589fcd6edb6e08f4c7c32d4f71b54bda02913", // Base
  "0x036cbd53842c5426634e7929541ec2318f3dcf7e", // Base Sepolia
  "0xa0b86991c6218b36c1d19d4a2e9eb0ce3606eb48", // Ethereum
  "0xaf88d065e77c8cc2239327c5edb3a432268e5831", // Arbitrum
  "0xb97ef9ef8734c71904d8002f8b6bc66dd9c48a6e", // Avalanche
  "0x3c499c542cef5e3811e1192ce70d8cc03d5c3359", // Polygon
  "EPjFWdd5AufqSSqeM2qN1xzybapC8G4wEGGkZwyTDt1v", // Solana
  "4zMMC9srt5Ri5X14GAgXhaHii3GnPAEERYPJgZJDncDU", // Solana devnet
]);

export const inUsdc = (atomic: bigint) => `${Number(atomic) / 1e6} USDC`;

// biome-ignore lint/complexity/useMathMinMax: Math.max takes no bigint
export const dearest = (amounts: bigint[]) => amounts.reduce((a, b) => (b > a ? b : a));

/** An amount that counts against the caps until it is released, or a day old. */
export type Hold = Readonly<{ host: string; amount: bigint; at: number }>;

/** Concurrent requests may share one, since nothing is awaited between a check and its count. */
export class Spending {
  readonly #holds = new Set<Hold>(); // the oldest first
  readonly #byHost = new Map<string, bigint>();
  #inAll = 0n;

  constructor(private readonly caps: { maxPerHost?: bigint; maxPerDay?: bigint }) {}

  /** Counts the largest of these amounts that fits under the caps. Throws PaymentDenied. */
  hold(host: string, amounts: bigint[]): Hold {
    for (const old of this.#holds) {
      if (old.at > Date.now() - DAY_MS) break;
      this.release(old);
    }
    const { maxPerHost, maxPerDay } = this.caps;
    const limits = [
      ["host_cap", maxPerHost, this.#byHost.get(host) ?? 0n, `at ${host}`],
      ["day_cap", maxPerDay, this.#inAll, "in all"],
    ] as const;
    for (const [code, cap, spent, where] of limits) {
      if (cap === undefined) continue;
      amounts = amounts.filter((amount) => spent + amount <= cap);
      const why = `${inUsdc(spent)} is spent ${where} in 24 hours, and this would pass the cap of`;
      if (!amounts.length) throw new PaymentDenied(code, `${why} ${inUsdc(cap)}.`);
    }
    const hold = { host, amount: dearest(amounts), at: Date.now() };
    this.#holds.add(hold);
    this.#count(host, hold.amount);
    return hold;
  }

  /** For an amount that nobody was given a signature for. */
  release(hold: Hold) {
    if (this.#holds.delete(hold)) this.#count(hold.host, -hold.amount);
  }

  #count(host: string, amount: bigint) {
    const atHost = (this.#byHost.get(host) ?? 0n) + amount;
    if (atHost) this.#byHost.set(host, atHost);
    else this.#byHost.delete(host);
    this.#inAll += amount;
  }
}
