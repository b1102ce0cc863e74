import assert from "node:assert/strict";
import { type TestContext, test } from "node:test";
import { x402Client } from "@x402/core/client";
import { registerExactEvmScheme } from "@x402/evm/exact/client";
import express from "express";
import { Hono } from "hono";
import { privateKeyToAccount } from "viem/accounts";
import { expressGate, type GateOptions, honoGate } from "../src/gate.js";
import { Probelog } from "../src/index.js";
import { base64, FILE, KEY, serve, signed, WALLET_KEY } from "./parties.js";

const signer = privateKeyToAccount(WALLET_KEY);
const STRANGER = `0x${"12".repeat(20)}`;

/** A payment as the official payer makes it. */
function payment(offer = "base"): Promise<any> {
  const terms = FILE.offers[offer];
  const accepts = [{ ...terms, extra: { name: "USD Coin", version: "2", ...terms.extra } }];
  return registerExactEvmScheme(new x402Client(), { signer }).createPaymentPayload({
    x402Version: offer === "v1" ? 1 : 2,
    resource: { url: FILE.url },
    accepts,
  });
}

type Send = (path: string, init: RequestInit) => Response | Promise<Response>;

/** Each answers 200, with a receipt at /settles. */
const APPS: Record<
  string,
  (t: TestContext, ...gate: Parameters<typeof honoGate>) => Promise<Send>
> = {
  async express(t, ...gate) {
    const app = express().use(expressGate(...gate));
    app
      .get("/", (_, out) => out.end())
      .get("/settles", (_, out) => out.set("payment-response", "x").end());
    const url = await serve(t, app);
    return (path, init) => fetch(url + path, init);
  },
  async hono(_, ...gate) {
    const app = new Hono().use(honoGate(...gate));
    app
      .get("/", (c) => c.text(""))
      .get("/settles", (c) => c.text("", 200, { "payment-response": "x" }));
    return app.request;
  },
};

for (const [name, app] of Object.entries(APPS)) {
  async function shop(t: TestContext, options?: GateOptions) {
    const oracle = { asked: 0, says: {} };
    const answer: typeof fetch = async (url) => {
      oracle.asked++;
      const subject = { kind: "wallet", network: "eip155:8453", id: String(url).split("/").at(-2) };
      const usual = {
        kind: "verdict",
        subject,
        chain: "base",
        recommendation: "ALLOW",
        signals: {},
      };
      const more = {
        degraded: false,
        manualOverride: false,
        scoredAt: new Date(),
        trustEventId: "1",
      };
      return Response.json(signed({ ...usual, ...more, ...oracle.says }));
    };
    t.mock.method(console, "warn", () => {});
    const send = await app(
      t,
      new Probelog("https://oracle.test", { key: KEY, apiKey: "k", fetch: answer }),
      options,
    );
    const status = async (paid?: object, path = "/") =>
      (
        await send(path, {
          headers: paid ? { "payment-signature": base64(JSON.stringify(paid)) } : {},
        })
      ).status;
    return { oracle, status };
  }

  test(`${name}: only a fresh ALLOW on the payer lets a payment through`, async (t) => {
    const { oracle, status } = await shop(t, { unprovedPerHour: 0 });
    assert.deepEqual([await status(), oracle.asked], [200, 0]);
    for (const offer of ["base", "v1", "permit2"])
      assert.equal(await status(await payment(offer)), 200, offer);
    const refusals = [
      [403, { recommendation: "BLOCK" }],
      [403, { recommendation: "WARN" }],
      [503, { recommendation: "BLOCK", degraded: true }],
      [503, { scoredAt: new Date(0) }],
      [503, { subject: { kind: "wallet", network: "eip155:8453", id: STRANGER } }],
      [503, { chain: "polygon" }],
    ] as const;
    for (const [expected, says] of refusals) {
      oracle.says = says;
      assert.equal(await status(await payment()), expected, JSON.stringify(says));
    }
  });

  test(`${name}: a forged, spent or two-faced payment costs no look-up`, async (t) => {
    const { oracle, status } = await shop(t);
    const paid = await payment();
    for (const change of [
      { from: STRANGER },
      { From: STRANGER },
      { validBefore: "1" },
      { value: "1" },
    ]) {
      const authorization = { ...paid.payload.authorization, ...change };
      assert.equal(await status({ ...paid, payload: { ...paid.payload, authorization } }), 403);
    }
    assert.equal(await status({ ...paid, payload: { ...paid.payload, transaction: "x" } }), 403);
    assert.equal(oracle.asked, 0);
  });

  test(`${name}: strangers use up the unproved allowance, but not a customer's`, async (t) => {
    const { status } = await shop(t, { unprovedPerHour: 1 });
    const customer = await payment();
    customer.payload.signature += "00";
    const stranger = structuredClone(customer);
    stranger.payload.authorization.from = STRANGER;
    assert.equal(await status(customer, "/settles"), 200);
    assert.deepEqual(
      [await status(stranger), await status(stranger), await status(customer)],
      [200, 503, 200],
    );
  });
}
