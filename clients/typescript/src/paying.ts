/** The guard and the official SDK's payer, as `payingFetch` and `payingAxios` set them up. */

import { x402Client } from "@x402/core/client";
import { registerExactEvmScheme } from "@x402/evm/exact/client";
import { privateKeyToAccount } from "viem/accounts";
import { attempt } from "./bytes.js";
import { Probelog } from "./client.js";
import { ProbelogError } from "./errors.js";
import { SpendGuard } from "./guard.js";
import type { Policy } from "./policy.js";

/** Each may come straight from `process.env`, since one that is missing throws at once. */
export type PayingArguments = [
  /** An EVM private key, or an x402 client of your own. */
  wallet: string | x402Client | undefined,
  oracleUrl: string | undefined,
  /** The text of the oracle's /.well-known/probelog-pubkey. */
  key: string | undefined,
  /** A cap that it leaves out is 1 USDC for a payment, and 10 for a day. */
  policy?: Policy,
];

export function setUp(...[wallet, oracleUrl, key, policy = {}]: PayingArguments) {
  const { maxPayment = 1, maxPerDay = 10, skipNetworks: skipped = [] } = policy;
  const ownPayer = typeof wallet === "object";
  // An EVM key is left no offer on Solana, which it could not pay.
  const skipNetworks = ownPayer ? skipped : skipped.concat("solana", "solana-devnet");
  const oracle = new Probelog(oracleUrl, { key });
  const guard = new SpendGuard(oracle, { ...policy, maxPayment, maxPerDay, skipNetworks });
  return { guard, payer: ownPayer ? wallet : payerOf(wallet) };
}

function payerOf(walletKey = ""): x402Client {
  // The library's own error may quote the key.
  const signer = attempt(() => privateKeyToAccount(`0x${walletKey.trim().replace(/^0x/, "")}`));
  if (!signer) throw new ProbelogError("The wallet key must be 64 hex digits.");
  const payer = new x402Client().setSpendControls({ maxAmountPerPayment: false }); // the policy caps it
  return registerExactEvmScheme(payer, { signer });
}
