// Chromium from PATH, and tabs that can reach only the site under test.

import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { delimiter, join } from "node:path";
import axe from "axe-core";
import { chromium } from "playwright-core";

export const SITE = process.env.SITE_URL;

export function launch() {
  const executablePath = process.env.PATH.split(delimiter)
    .flatMap((folder) => ["chromium", "chromium-browser"].map((name) => join(folder, name)))
    .find(existsSync);
  assert(executablePath, "Chromium is not on PATH: apt-get install chromium");
  const args = ["--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"];
  return chromium.launch({ executablePath, args });
}

// `problems` gathers console errors, which include breaches of the Content-Security-Policy.
export async function openTab(browser, options = {}) {
  const page = await browser.newPage({ baseURL: SITE, ...options });
  const problems = [];
  page.setDefaultTimeout(60_000);
  page.on("console", (said) => said.type() === "error" && problems.push(`${page.url()}: ${said.text()}`));
  page.on("pageerror", (error) => problems.push(`${page.url()}: ${error}`));
  page.on("request", (sent) => sent.url().startsWith(SITE) || problems.push(`Loaded ${sent.url()}`));
  return { page, problems };
}

export async function seriousFindings(page) {
  await page.evaluate(axe.source);
  const { violations } = await page.evaluate(() => axe.run({ resultTypes: ["violations"] }));
  return violations
    .filter(({ impact }) => ["serious", "critical"].includes(impact))
    .map(({ id, nodes }) => `${page.url()}: ${id} at ${nodes[0].html.slice(0, 160)}`);
}

export const scrollsSideways = (page) =>
  page.evaluate(() => document.documentElement.scrollWidth > window.innerWidth);
