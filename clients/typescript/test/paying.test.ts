/** What the cases cannot show: the official payers, over sockets, with sellers that misbehave. */

import assert from "node:assert/strict";
import type { RequestListener } from "node:http";
import { json, text } from "node:stream/consumers";
import { type TestContext, test } from "node:test";
import { gzipSync } from "node:zlib";
import { x402Client } from "@x402/core/client";
import { registerExactEvmScheme } from "@x402/evm/exact/client";
import { privateKeyToAccount } from "viem/accounts";
import { payingAxios } from "../src/axios.js";
import { payingFetch } from "../src/fetch.js";
import { type Policy, Probelog, SpendGuard } from "../src/index.js";
import { answerTo, base64, FILE, KEY, serve, WALLET_KEY } from "./parties.js";

const extra = { name: "USD Coin", version: "2" };
const [GOOD, THIEF, V1] = ["base", "thief", "v1"].map((name) => ({ ...FILE.offers[name], extra }));
const V1_BODY = JSON.stringify({ x402Version: 1, accepts: [V1] });
const header = (...accepts: object[]) => ({
  "payment-required": base64(
    JSON.stringify({ x402Version: 2, resource: { url: "https://gold.test/" }, accepts }),
  ),
});
const asks =
  (...offers: object[]): RequestListener =>
  (_, out) =>
    out.writeHead(402, header(...offers)).end();
const redirects =
  (location: string): RequestListener =>
  (_, out) =>
    out.writeHead(307, { location }).end();
const echoes: RequestListener = async (request, out) => out.end(`goods${await text(request)}`);

const PAYERS = {
  fetch(...given: Parameters<typeof payingFetch>) {
    const web = payingFetch(...given);
    return async (url: string, body?: string) => {
      const response = await web(url, body ? { method: "POST", body } : {});
      return `${response.status} ${await response.text()}`;
    };
  },
  axios(...given: Parameters<typeof payingAxios>) {
    const web = payingAxios(...given);
    return async (url: string, data?: string) => {
      const method = data ? "POST" : "GET";
      const response = await web({ url, data, method, responseType: "arraybuffer" }).catch(
        (error) => error.response ?? Promise.reject(error),
      );
      return `${response.status} ${Buffer.from(response.data)}`;
    };
  },
};

/** An oracle that allows the good payee anywhere but at /cheat, and a payer that counts signatures. */
async function market(t: TestContext, kind: keyof typeof PAYERS, policy?: Policy) {
  const seen = { asked: 0, signed: 0, payees: [] as string[] };
  const oracle = await serve(t, async (request, out) => {
    const asked: any = await json(request);
    seen.asked++;
    const decisions = asked.accepts.map(({ payTo }: any) => ({
      recommendation: payTo === GOOD.payTo && !asked.url.endsWith("/cheat") ? "ALLOW" : "BLOCK",
      reasons: [],
    }));
    out.end(JSON.stringify(answerTo(asked, { decisions })));
  });
  const payer = registerExactEvmScheme(new x402Client(), {
    signer: privateKeyToAccount(WALLET_KEY),
  });
  payer.onAfterPaymentCreation(async () => void seen.signed++);
  const seller = (unpaid: RequestListener, paid = echoes) =>
    serve(t, (request, out) => {
      const payment = request.headers["payment-signature"] ?? request.headers["x-payment"];
      if (!payment) return unpaid(request, out);
      seen.payees.push(JSON.parse(atob(String(payment))).payload.authorization.to.toLowerCase());
      return paid(request, out);
    });
  return { seen, seller, payer, oracle, buy: PAYERS[kind](payer, oracle, KEY, policy) };
}

for (const kind of ["fetch", "axios"] as const) {
  test(`${kind}: pays the good offer beside a decoy, and asks once for two payments`, async (t) => {
    const { seen, seller, buy } = await market(t, kind);
    const url = await seller(asks(THIEF, GOOD));
    assert.deepEqual([await buy(url, "!"), await buy(`${url}?q=1`)], ["200 goods!", "200 goods"]);
    assert.deepEqual(seen, {
      asked: 1,
      signed: 2,
      payees: Array(2).fill(GOOD.payTo.toLowerCase()),
    });
  });

  test(`${kind}: pays a compressed version 1 challenge with a bare key`, async (t) => {
    const { seller, oracle } = await market(t, kind);
    const url = await seller((_, out) =>
      out.writeHead(402, { "content-encoding": "gzip" }).end(gzipSync(V1_BODY)),
    );
    assert.equal(await PAYERS[kind](` ${WALLET_KEY.slice(2)}\n`, oracle, KEY)(url), "200 goods");
  });

  test(`${kind}: the caps hold among concurrent requests`, async (t) => {
    const { seen, seller, buy } = await market(t, kind, { maxPerDay: 0.3 - 0.27 });
    const url = await seller(asks(GOOD));
    const ends = await Promise.all(
      Array.from({ length: 12 }, () => buy(url).catch(({ code }) => code)),
    );
    assert.deepEqual(ends.sort(), [...Array(3).fill("200 goods"), ...Array(9).fill("day_cap")]);
    assert.equal(seen.signed, 3);
  });

  test(`${kind}: a payment counts once it leaves, even if it is declined`, async (t) => {
    const { seller, payer, buy } = await market(t, kind, { maxPerDay: 0.01 });
    let locked = true;
    payer.onBeforePaymentCreation(async () =>
      locked ? { abort: true, reason: "locked" } : undefined,
    );
    const url = await seller(asks(GOOD), asks(GOOD));
    await assert.rejects(buy(url), /locked/);
    locked = false;
    assert.equal(await buy(url), "402 ");
    await assert.rejects(buy(url), { code: "day_cap" });
  });

  test(`${kind}: nothing is signed after a redirect, and no payment follows one`, async (t) => {
    const { seen, seller, buy } = await market(t, kind);
    const url = await seller(asks(GOOD));
    await assert.rejects(buy(await seller(redirects(`${url}/cheat`))), { code: "block" });
    await assert.rejects(buy(`${await seller(redirects(url))}/cheat`), { code: "redirected" });
    assert.equal(seen.signed, 0);
    assert.equal(await buy(await seller(asks(GOOD), redirects(url))), "307 ");
    assert.equal(seen.payees.length, 1);
  });

  test(`${kind}: an endless body and a compressed bomb are denied unasked`, async (t) => {
    const { seen, seller, buy } = await market(t, kind);
    const endless = await seller((_, out) => {
      const more = () => out.write(Buffer.alloc(1 << 16, " "));
      out.writeHead(402, header(GOOD)).on("drain", more);
      more();
    });
    const bomb = await seller((_, out) =>
      out
        .writeHead(402, { ...header(GOOD), "content-encoding": "gzip" })
        .end(gzipSync(Buffer.alloc(1 << 24))),
    );
    for (const url of [endless, bomb]) await assert.rejects(buy(url), { code: "unreadable" });
    assert.deepEqual(seen, { asked: 0, signed: 0, payees: [] });
  });
}

test("a second payment, after a hook's recovery, counts too", async (t) => {
  const { seen, seller, payer, buy } = await market(t, "fetch", { maxPerDay: 0.01 });
  payer.onPaymentResponse(async () => ({ recovered: true }));
  await assert.rejects(buy(await seller(asks(GOOD), asks(GOOD))), { code: "day_cap" });
  assert.equal(seen.payees.length, 1);
});

test("a wallet key is told why it may not pay, though an offer on Solana passes", async (t) => {
  const { seller, oracle } = await market(t, "fetch");
  const url = await seller(asks(THIEF, { ...FILE.offers.solana, payTo: GOOD.payTo }));
  await assert.rejects(payingFetch(WALLET_KEY, oracle, KEY)(url), { code: "block" });
});

test("a whole offer, which may repeat the query, is not sent as a quote", async () => {
  const oracle = new Probelog(FILE.url, { key: KEY, fetch: () => assert.fail("sent") });
  const offer = { ...GOOD, resource: `${FILE.url}?q=secret` };
  await assert.rejects(oracle.decision(FILE.url, offer), /A quote has only/);
  await assert.rejects(oracle.decisions(FILE.url, [offer]), /A quote has only/);
});

test("an oracle that drips its answer is unreachable", async (t) => {
  const url = await serve(t, (_, out) => {
    const timer = setInterval(() => out.write(" "), 5);
    out.on("close", () => clearInterval(timer));
  });
  const guard = new SpendGuard(new Probelog(url, { key: KEY, timeoutMs: 100 }));
  await assert.rejects(guard.steer(FILE.url, [GOOD]), { code: "unreachable" });
});

test("a setting that cannot be used is refused at once, by name", async () => {
  const url = "http://127.0.0.1:1";
  const withPolicy = (policy: object) => () => payingFetch(WALLET_KEY, url, KEY, policy);
  assert.throws(withPolicy({ max_per_day: 1 }), /max_per_day is wrong: there is no such option/);
  for (const maxPayment of [-1, "", "1,5", Number.NaN, null]) {
    assert.throws(withPolicy({ maxPayment }), /maxPayment is wrong: it must be an amount/);
  }
  assert.throws(
    () => payingFetch("0xsecret", url, KEY),
    /: The wallet key must be 64 hex digits.$/,
  );
  assert.throws(() => payingFetch(WALLET_KEY, undefined, KEY), /must begin with http/);
  assert.throws(() => payingFetch(WALLET_KEY, url, undefined), /needs the option key/);
  const proxy = { host: "127.0.0.1", port: 1 };
  await assert.rejects(payingAxios(WALLET_KEY, url, KEY).get(url, { proxy }), /has no proxy/);
});
