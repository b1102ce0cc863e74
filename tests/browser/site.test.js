// The site as people use it. `make browser` serves the demo at SITE_URL and runs this.

import assert from "node:assert/strict";
import { join } from "node:path";
import { after, test } from "node:test";
import { crawl, everyPage } from "./crawl.js";
import { SITE, launch, openTab, scrollsSideways, seriousFindings } from "./visitor.js";

const browser = await launch();
const pages = await everyPage();
after(() => browser.close());

function visit(name, options, steps) {
  test(name, async () => {
    const { page, problems } = await openTab(browser, options);
    await steps(page, problems);
    await page.close();
    assert.deepEqual(problems, []);
  });
}

const press = (page, name) => page.getByRole("button", { name }).click();
const sees = (page, text) => page.getByText(text).first().waitFor();

async function searchToPurchase(page) {
  await page.goto("/");
  await sees(page, "Simulated data.");
  await page.getByLabel("What you need").fill("TrueTick");
  await press(page, "Look up");
  await sees(page, "1 endpoint.");
  await page.getByRole("link", { name: "api.truetick.test" }).click();
  await page.getByRole("heading", { name: "ALLOW" }).waitFor();
  await page.locator("#purchases tbody a").last().click();
  await page.getByRole("heading", { name: "The purchase delivered" }).waitFor();
  await sees(page, /Bitcoin block [0-9]/);
}

visit("a search leads to a purchase, whose proof is verified until it is tampered with", {}, async (page) => {
  await searchToPurchase(page);
  await sees(page, "Verified in your browser.");
  await press(page, "Tamper with the proof");
  await sees(page, "Refused. These bytes and hashes do not lead to the signed root.");

  const flip = (_, before, char) => before + (char === "A" ? "B" : "A");
  for (const [field, from, to, why] of [
    ["entry", '"amount":"', '"amount":"1', "do not lead to the signed root"],
    ["proof", /index [0-9]+/, "index 1", "for another entry"],
    ["proof", /(index [0-9]+\n).+\n/, "$1", "too few hashes"],
    ["proof", /(\n— \S+ .{20})(.)/, flip, "signature is wrong"],
    ["key", /(\+[0-9a-f]{8}\+.{9})(.)/, flip, "does not match its id"],
  ]) {
    await press(page, "Restore");
    await sees(page, "Verified in your browser.");
    const box = page.locator(`#proof [name=${field}]`);
    await box.fill((await box.inputValue()).replace(from, to));
    await sees(page, new RegExp(`Refused.*${why}`));
  }
});

visit("a figure opens exactly its entries, and each of them its proof", {}, async (page) => {
  await page.goto(pages["endpoint-good"]);
  const figure = page.getByRole("link", { name: /^[0-9]+ of [0-9]+$/ });
  const attempts = Number((await figure.textContent()).split(" of ")[1]);
  await figure.click();
  await sees(page, `${attempts} entries.`);
  assert.equal(await page.locator("tbody tr").count(), attempts);
  await page.locator("tbody .seq").first().click();
  await sees(page, "Verified in your browser.");
});

visit("the first and the newest entry are verified too", {}, async (page) => {
  await page.goto("/ledger/0");
  await sees(page, "Verified in your browser.");
  await page.goto("/ledger");
  await page.locator("tbody .seq").first().click();
  await sees(page, "Its day is not sealed yet");
  await sees(page, "Verified in your browser.");
});

const NO_SCRIPT = { javaScriptEnabled: false };

visit("without JavaScript, search and filters work, and no proof is called verified", NO_SCRIPT, async (page) => {
  await searchToPurchase(page);
  await sees(page, "Not checked here");
  await page.goto("/observatory");
  await page.getByText("More filters").click();
  await page.getByLabel("L0 verdict").selectOption("fail");
  await press(page, "Apply");
  await sees(page, "Clear the filters");
  const verdicts = await page.locator("tbody td:nth-child(6) .tag").allTextContents();
  assert.deepEqual([...new Set(verdicts)], ["fail"]);
});

visit("on a phone, a sentence finds a seller with its decision and price, and leads to its host", { viewport: { width: 390, height: 900 } }, async (page) => {
  await page.goto("/observatory");
  await page.getByPlaceholder("What do you need?").fill("I need the prices at truetick");
  await page.getByLabel("Up to, in USDC").fill("$0.50");
  await press(page, "Apply");
  await sees(page, "Clear the filters");
  assert.match(await page.locator("tbody tr").first().innerText(), /truetick.*ALLOW\s+[0-9.]+ USDC/s);
  await page.locator("tbody .url").first().click();
  await page.locator(".crumbs").getByRole("link", { name: "api.truetick.test" }).click();
  await page.getByRole("heading", { name: "Endpoints, the worst first" }).waitFor();
});

visit("without JavaScript, signing up gives a key that works", NO_SCRIPT, async (page) => {
  await page.goto("/");
  await page.getByRole("link", { name: "Get an API key" }).click();
  await page.getByLabel("Email").fill("reader@example.test");
  await press(page, "Create a key");
  const headers = { authorization: `Bearer ${await page.locator("#key").textContent()}` };
  assert.equal((await fetch(`${SITE}/api/v1/watchlist`, { headers })).status, 200);
  await page.reload();
  assert.equal(`Bearer ${await page.locator("#key").textContent()}`, headers.authorization);
});

visit("without JavaScript, a seller files a dispute and follows it", NO_SCRIPT, async (page) => {
  await page.goto(pages["endpoint-failing"]);
  await page.getByRole("link", { name: "Dispute this record" }).click();
  await page.getByLabel("What is wrong?").fill("It was down for <b>maintenance</b>.");
  await press(page, "Send privately");
  await page.getByRole("link", { name: "Follow your dispute" }).click();
  await sees(page, "It was down for <b>maintenance</b>.");
});

visit("a wallet in the browser signs a claim and a dispute", {}, async (page) => {
  const wallet = process.env.WALLET;
  await page.exposeFunction("personalSign", async (data) => {
    return (await fetch(process.env.SIGNER_URL, { method: "POST", body: data })).text();
  });
  await page.addInitScript((account) => {
    const request = ({ method, params }) => (method === "personal_sign" ? personalSign(params[0]) : [account]);
    window.ethereum = { request };
  }, wallet);
  await page.goto(`/payee/${wallet}`);
  await page.getByLabel("Name").fill("Café & Söhne");
  await press(page, "Continue to signing");
  await press(page, "Sign with my wallet");
  await sees(page, "Your claim is in the ledger");

  await page.goto(`/payee/${wallet}`);
  await page.getByLabel("What is wrong?").fill("Two lines,\nas people type them.");
  await press(page, "Sign and publish");
  await press(page, "Sign with my wallet");
  await sees(page, "It is public, and we will measure again.");
  await page.reload();
  await sees(page, "It is public, and we will measure again.");
});

const PHONE = { viewport: { width: 390, height: 900 } };

visit("on a phone, a chart has marks that can be seen, and its values without hovering", PHONE, async (page) => {
  await page.goto("/analytics");
  const chart = page.locator(".chart", { hasText: "by outcome" });
  for (const mark of await chart.locator("rect:not(.hit)").all()) {
    const { width, height } = await mark.boundingBox();
    assert(width > 20 && height > 3, `a mark is ${width} by ${height}`);
  }
  await chart.getByText("Each day's values").click();
  await chart.locator(".days").getByText(/[0-9] delivered/).first().click();
  await page.getByRole("heading", { name: "Ledger" }).waitFor();
});

visit("on a phone, no page scrolls sideways with text or zoom at 200%", PHONE, async (page, problems) => {
  for (const [width, fontSize] of [[390, "200%"], [195, "100%"]]) {
    await page.setViewportSize({ width, height: 900 });
    for (const path of Object.values(pages)) {
      await page.goto(path);
      await page.evaluate((size) => (document.documentElement.style.fontSize = size), fontSize);
      if (await scrollsSideways(page)) problems.push(`${path} scrolls sideways at ${width}`);
    }
  }
});

visit("the demo's payee leads to its dispute, that to its correction, and that to an entry", {}, async (page) => {
  await page.goto(pages["one-payee"]);
  await sees(page, "Payments that count");
  await page.getByRole("link", { name: /^Dispute [0-9]/ }).last().click();
  await page.getByRole("link", { name: "Correction 1" }).click();
  await page.getByText("Corrected at").locator(".seq").first().click();
  await page.getByRole("link", { name: "Correction 1" }).first().waitFor();
});

visit("no link is dead", {}, async (page) => {
  const { followed, dead } = await crawl(page);
  assert.deepEqual(dead, []);
  assert(followed > 200, `only ${followed} links were followed`);
});

for (const [width, colorScheme] of [[1280, "light"], [390, "dark"]]) {
  const options = { viewport: { width, height: 900 }, colorScheme };
  visit(`every page fits ${width} pixels in ${colorScheme}, with no serious axe finding`, options, async (page, problems) => {
    for (const [name, path] of Object.entries(pages)) {
      await page.goto(path);
      problems.push(...(await seriousFindings(page)));
      if (await scrollsSideways(page)) problems.push(`${path} scrolls sideways`);
      if (process.env.SCREENSHOTS) {
        await page.screenshot({ path: join(process.env.SCREENSHOTS, `${name}-${width}.png`), fullPage: true });
      }
    }
  });
}
