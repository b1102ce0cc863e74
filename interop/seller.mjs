// The official facilitator and the official seller, on anvil.
// node seller.mjs RPC_URL RELAYER_KEY FACILITATOR_PORT SELLER_PORT PAY_TO
import { once } from "node:events";

import { x402Facilitator } from "@x402/core/facilitator";
import { HTTPFacilitatorClient } from "@x402/core/server";
import { toFacilitatorEvmSigner } from "@x402/evm";
import { ExactEvmScheme as Settling } from "@x402/evm/exact/facilitator";
import { ExactEvmScheme as Selling } from "@x402/evm/exact/server";
import { paymentMiddleware, x402ResourceServer } from "@x402/express";
import express from "express";
import { createWalletClient, defineChain, http, publicActions } from "viem";
import { privateKeyToAccount } from "viem/accounts";

const NETWORK = "eip155:8453";
const [rpcUrl, relayerKey, facilitatorPort, sellerPort, payTo] = process.argv.slice(2);

const account = privateKeyToAccount(relayerKey);
const chain = defineChain({ id: 8453, name: "anvil", rpcUrls: { default: { http: [rpcUrl] } } });
const relayer = createWalletClient({ account, chain, transport: http(), pollingInterval: 100 });
const signer = toFacilitatorEvmSigner({ ...relayer.extend(publicActions), address: account.address });
const facilitator = new x402Facilitator().register(NETWORK, new Settling(signer));

const settling = express()
  .use(express.json())
  .get("/supported", (_, response) => response.json(facilitator.getSupported()));
for (const step of ["verify", "settle"])
  settling.post(`/${step}`, async ({ body }, response) =>
    response.json(await facilitator[step](body.paymentPayload, body.paymentRequirements)),
  );
await once(settling.listen(facilitatorPort, "127.0.0.1"), "listening");

const client = new HTTPFacilitatorClient({ url: `http://127.0.0.1:${facilitatorPort}` });
const accepts = { scheme: "exact", price: "$0.002", network: NETWORK, payTo };
express()
  .use(
    paymentMiddleware(
      { "GET /tides": { accepts, description: "Tide data", mimeType: "application/json" } },
      new x402ResourceServer(client).register(NETWORK, new Selling()),
    ),
  )
  .get("/tides", (_, response) => response.json({ tide: "high" }))
  .listen(sellerPort, "127.0.0.1");
