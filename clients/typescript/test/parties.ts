/** An oracle that signs what a test tells it to, and servers on loopback. */

import { createPrivateKey, createPublicKey, sign } from "node:crypto";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { createServer, type RequestListener } from "node:http";
import type { AddressInfo } from "node:net";
import type { TestContext } from "node:test";

export const FILE = JSON.parse(readFileSync("../cases.json", "utf8"));
export const WALLET_KEY = `0x${"07".repeat(32)}` as const;

function keyOf(name: string) {
  const key = Buffer.from(`302e020100300506032b657004220420${FILE.seeds[name]}`, "hex");
  return createPrivateKey({ key, format: "der", type: "pkcs8" });
}

export const KEY = String(createPublicKey(keyOf("pinned")).export({ format: "pem", type: "spki" }));

export const base64 = (text: string) => Buffer.from(text).toString("base64");

export function signed(fields: object, { signer = "pinned", cosigner, beside }: any = {}) {
  const signed_payload = JSON.stringify(fields);
  const [signature, ...cosignatures] = [signer, cosigner]
    .filter(Boolean)
    .map((name) => sign(null, Buffer.from(signed_payload), keyOf(name)).toString("base64"));
  return { signed_payload, signature, cosignatures, ...beside };
}

/** The answer to a POST /api/v1/decisions, from its description in the form of the cases. */
export function answerTo({ url, accepts }: any, answer: any) {
  const fresh = ({ expiresIn = 300, ...fields }) =>
    signed({ url, expires_at: new Date(Date.now() + expiresIn * 1000), ...fields }, answer);
  const decision = (fields: object, { extra, ...terms }: any = {}) => {
    const quote = { ...terms, transferMethod: extra?.assetTransferMethod };
    const usual = { kind: "decision", service: url, tier: "gold", evidence: [], ledger_size: 1 };
    return fresh({ ...usual, quote, ...fields });
  };
  return {
    decisions: answer.decisions.map((fields: object, at: number) => decision(fields, accepts[at])),
    listings: fresh({ kind: "listings", listings: [url], complete: true, ...answer.listings }),
    explanations: answer.explanations,
    alternative: answer.alternative ? decision(answer.alternative) : null,
  };
}

/** Gives the URL of a server that lasts as long as the test. */
export async function serve(t: TestContext, listener: RequestListener) {
  const server = createServer(listener).listen(0, "127.0.0.1");
  t.after(() => server.close().closeAllConnections());
  await once(server, "listening");
  return `http://127.0.0.1:${(server.address() as AddressInfo).port}`;
}
