// The official buyer. It prints the status, body and receipt that it got.
// node buyer.mjs WALLET_KEY URL
import { ExactEvmScheme } from "@x402/evm/exact/client";
import { decodePaymentResponseHeader, wrapFetchWithPayment, x402Client } from "@x402/fetch";
import { privateKeyToAccount } from "viem/accounts";

const [key, url] = process.argv.slice(2);
const client = new x402Client().register("eip155:8453", new ExactEvmScheme(privateKeyToAccount(key)));
const response = await wrapFetchWithPayment(fetch, client)(url);
const header = response.headers.get("PAYMENT-RESPONSE");
const receipt = header && decodePaymentResponseHeader(header);
console.log(JSON.stringify({ status: response.status, body: await response.json(), receipt }));
