/** Who pays, by a payment's headers, and whether its signature proves that with no chain to ask. */

import * as v from "valibot";
import { recoverTypedDataAddress, type TypedDataDefinition } from "viem";
import { Fields } from "./answers.js";
import { attempt, fromBase64, textOf } from "./bytes.js";
import { PaymentDenied } from "./errors.js";

const KEY_SIGNATURE_DIGITS = 130;
const PERMIT2 = "0x000000000022d473030f116ddee9f6b43ac78ba3";
// A version 1 payment names no token, so USDC's signing domain is assumed.
const USDC = new Map([
  [
    "base",
    {
      name: "USD Coin",
      version: "2",
      chainId: 8453,
      verifyingContract: "0x833589fcd6edb6e08f4c7c32d4f71b54bda02913",
    },
  ],
  [
    "base-sepolia",
    {
      name: "USDC",
      version: "2",
      chainId: 84532,
      verifyingContract: "0x036cbd53842c5426634e7929541ec2318f3dcf7e",
    },
  ],
]);
const TRANSFER =
  "address from,address to,uint256 value,uint256 validAfter,uint256 validBefore,bytes32 nonce";
const PERMIT =
  "TokenPermissions permitted,address spender,uint256 nonce,uint256 deadline,Witness witness";

const Payment = v.object({
  // Any other field, such as Solana's `transaction`, might be what really pays.
  payload: v.strictObject({
    signature: v.optional(v.string(), ""),
    authorization: v.nullish(Fields),
    permit2Authorization: v.nullish(Fields),
  }),
  network: v.optional(v.string()), // in version 1
  accepted: v.nullish(
    v.object({ network: v.string(), asset: v.string(), extra: v.nullish(Fields) }),
  ),
});
type Payment = v.InferOutput<typeof Payment>;

/** The one wallet that these headers name. `proved` is false where only a chain can tell. */
export async function payerOf(headers: string[]): Promise<{ wallet: string; proved: boolean }> {
  const read = (header: string) => v.parse(Payment, JSON.parse(textOf(fromBase64(header))));
  const payments = attempt(() => headers.map(read)) ?? [];
  const [wallet = "", ...others] = new Set(payments.flatMap(walletsIn));
  if (others.length || !/^0x[0-9a-f]{40}$/.test(wallet)) {
    throw new PaymentDenied("unreadable", "the payment does not name exactly one EVM wallet.");
  }
  const proofs = await Promise.all(payments.map((one) => proves(one, wallet))).catch(() => {
    throw new PaymentDenied("unsigned", "the payment has expired, or is not signed by its wallet.");
  });
  return { wallet, proved: proofs.every(Boolean) };
}

function walletsIn({ payload }: Payment): string[] {
  const signed = [payload.authorization, payload.permit2Authorization];
  // Go's JSON reader takes a name in any letter case.
  const named = signed
    .flatMap((part) => Object.entries(part ?? {}))
    .filter(([name]) => /^from$/i.test(name));
  return named.length
    ? named.map(([, from]) => (typeof from === "string" ? from.toLowerCase() : ""))
    : [""];
}

/** False if that cannot be told here. Throws for a payment that is surely not the wallet's. */
async function proves(payment: Payment, wallet: string): Promise<boolean> {
  const { signature, authorization, permit2Authorization: permit } = payment.payload;
  const digits = signature.replace(/^0x/, "");
  // Spent payments are public on chain, signature and all.
  const live = Number(permit ? permit.deadline : authorization?.validBefore) >= Date.now() / 1000;
  if (!live || !/^([0-9a-f]{2}){65,}$/i.test(digits)) throw new Error("expired or unsigned");
  const typed = typedDataOf(payment) as TypedDataDefinition | undefined;
  if (!typed || digits.length > KEY_SIGNATURE_DIGITS) return false;
  const signer = await recoverTypedDataAddress({ ...typed, signature: `0x${digits}` });
  if (signer.toLowerCase() !== wallet) throw new Error("another signer");
  return true;
}

/** What the wallet signs (EIP-712), or undefined if the payment does not tell its domain. */
function typedDataOf({ payload, network, accepted }: Payment): object | undefined {
  const { authorization, permit2Authorization: permit } = payload;
  const transfer = (domain: object) =>
    typedData(domain, { TransferWithAuthorization: TRANSFER }, authorization);
  if (!accepted) {
    if (!network) throw new Error("no network");
    const domain = USDC.get(network);
    return domain && !permit ? transfer(domain) : undefined;
  }
  const chainId = BigInt(accepted.network.replace("eip155:", ""));
  if (!permit) {
    const { name, version = "1", verifyingContract } = accepted.extra ?? {};
    const contract = String(verifyingContract || accepted.asset).toLowerCase();
    return transfer({ name, version, chainId, verifyingContract: contract });
  }
  const facilitator = "facilitator" in Object(permit.witness) ? "address facilitator," : ""; // upto
  const types = {
    PermitWitnessTransferFrom: PERMIT,
    TokenPermissions: "address token,uint256 amount",
    Witness: `address to,${facilitator}uint256 validAfter`,
  };
  return typedData({ name: "Permit2", chainId, verifyingContract: PERMIT2 }, types, permit);
}

/** In viem's form. The first of the structs is the message's, and the others are its members'. */
function typedData(domain: object, structs: Record<string, string>, message: unknown) {
  const members = (list: string) =>
    list
      .split(",")
      .map((member) => member.split(" "))
      .map(([type, name]) => ({ type, name }));
  const types = Object.fromEntries(
    Object.entries(structs).map(([name, list]) => [name, members(list)]),
  );
  return { domain, types, primaryType: Object.keys(structs)[0], message };
}
