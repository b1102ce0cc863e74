// Prints the TypeScript guard's median time, and its requests to the oracle, for each payment.
import { env } from "node:process";
import { Probelog, SpendGuard } from "probelog-client";

const ROUNDS = 200;
const headers = { "payment-required": env.TERMS };
const seller = async () => new Response(null, { status: 402, headers });
const runs = { first: { times: [], requests: 0 }, repeat: { times: [], requests: 0 } };
let run;

function counted(...request) {
  run.requests++;
  return fetch(...request);
}

for (let round = 0; round < ROUNDS; round++) {
  const oracle = new Probelog(env.PROBELOG_URL, { key: env.PROBELOG_PUBLIC_KEY, fetch: counted });
  const guarded = new SpendGuard(oracle, { maxPerDay: 1 }).fetch(seller);
  for (run of Object.values(runs)) {
    const began = performance.now();
    await guarded(env.SELLER_URL);
    run.times.push(performance.now() - began);
  }
}
const summary = ([name, { times, requests }]) => [
  name,
  { medianMs: times.sort((a, b) => a - b)[ROUNDS / 2], requests: requests / ROUNDS },
];
console.log(JSON.stringify(Object.fromEntries(Object.entries(runs).map(summary))));
