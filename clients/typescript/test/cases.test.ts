/** Runs clients/cases.json, which every client's guard must pass. Its README gives the format. */

import assert from "node:assert/strict";
import { test } from "node:test";
import { PaymentDenied, Probelog, SpendGuard } from "../src/index.js";
import { answerTo, base64, FILE, KEY } from "./parties.js";

const named = (names: string[]) => names.map((name) => FILE.offers[name]);

function written(given: any, encoded = false): string {
  const terms = Array.isArray(given) ? { x402Version: 2, accepts: given } : given;
  const text = terms.text
    ? terms.text.map(([piece, times]: [string, number]) => piece.repeat(times)).join("")
    : JSON.stringify({ ...terms, accepts: named(terms.accepts) });
  return (terms.text ? terms.base64 : encoded) ? base64(text) : text;
}

async function offersLeft(guard: SpendGuard, url: string, step: any) {
  if (step.check) return guard.check(url, named(step.header)).then(() => ({}));
  const body = step.body ? written(step.body) : "";
  const headers: HeadersInit = step.header
    ? { "payment-required": written(step.header, true) }
    : {};
  const seller = async () => new Response(body, { status: 402, headers });
  const got = await guard.fetch(seller)(url, { headers: step.paid ? { "x-payment": "x" } : {} });
  const left = { header: atob(got.headers.get("payment-required") ?? ""), body: await got.text() };
  if (!step.result.body) {
    assert.equal(left.body, body);
    left.body = "";
  }
  const parts = Object.entries(left).filter(([, text]) => text);
  for (const [, text] of parts) assert.equal(text.split('"accepts"').length, 2);
  return Object.fromEntries(parts.map(([part, text]) => [part, JSON.parse(text).accepts]));
}

for (const { name, policy, steps } of FILE.cases) {
  test(name, async (t) => {
    let [answers, requests]: [any[], any[]] = [[], []];
    const oracle: typeof fetch = async (url, init) => {
      const [answer, asked] = [answers[requests.length], JSON.parse(String(init?.body))];
      requests.push({ to: `${init?.method} ${url}`, headers: init?.headers, ...asked });
      if (answer.fails) throw new DOMException("", "TimeoutError");
      if (answer.status) return new Response(answer.text ?? JSON.stringify(answer), answer);
      return Response.json(answerTo(asked, answer));
    };
    const guard = new SpendGuard(
      new Probelog("https://oracle.test", { key: KEY, fetch: oracle }),
      policy,
    );
    t.mock.timers.enable({ apis: ["Date"] });
    for (const step of steps) {
      const { url = FILE.url, at = 0, result } = step;
      [answers, requests] = [step.oracle, []];
      t.mock.timers.setTime(Date.parse(FILE.now) + at * 1000);
      if (result.denied) {
        const { denied: code, reasons = [], alternative, says = "" } = result;
        const denial = {
          name: PaymentDenied.name,
          code,
          reasons,
          alternative,
          message: RegExp(says),
        };
        await assert.rejects(offersLeft(guard, url, step), denial);
      } else {
        const expected = Object.entries<string[]>(result).map(([part, names]) => [
          part,
          named(names),
        ]);
        assert.deepEqual(await offersLeft(guard, url, step), Object.fromEntries(expected));
      }
      assert.doesNotMatch(JSON.stringify(requests), /secret/);
      const expected = answers.map((answer, n) => ({
        ...requests[n],
        to: "POST https://oracle.test/api/v1/decisions",
        url: answer.url ?? url,
        accepts: answer.sent ?? requests[n]?.accepts,
        listings: true,
      }));
      assert.deepEqual(requests, expected);
    }
  });
}
