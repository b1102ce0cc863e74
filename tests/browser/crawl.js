// Follows the site's links. Where many differ only in an id, it follows a few of each shape.

import { SITE } from "./visitor.js";

const PER_SHAPE = 4;

function shapeOf(url, label) {
  const path = url.pathname.replace(/(0x)?[0-9a-f]{32,}|[0-9][0-9-]*/g, "N");
  const query = [...url.searchParams].map(([name, value]) => (name === "type" ? value : name));
  return `${path}?${query}${label}`;
}

// Runs in the browser.
function read(html) {
  const document = new DOMParser().parseFromString(html, "text/html");
  const all = (selector) => [...document.querySelectorAll(selector)];
  return {
    ids: all("[id]").map((element) => element.id),
    // An entry's page depends on its type, which lists print beside the link.
    links: all("[href], [src]").map((element) => [
      element.getAttribute("href") ?? element.getAttribute("src"),
      element.closest("tr")?.querySelector(".type")?.textContent ?? "",
    ]),
  };
}

// `page` is a blank tab, used as a parser.
export async function crawl(page) {
  const [queue, shapes, dead] = [new Map([[`${SITE}/`, "the start"]]), new Map(), []];
  for (const [href, from] of queue) {
    const response = await fetch(href, { headers: { accept: "text/html" } });
    const body = await response.text();
    if (!response.ok) dead.push(`${href} is ${response.status}, from ${from}`);
    if (!response.headers.get("content-type").startsWith("text/html")) continue;
    const found = await page.evaluate(read, body);
    const { hash } = new URL(href);
    if (hash && !found.ids.includes(hash.slice(1))) dead.push(`${href} has no target, from ${from}`);
    for (const [link, label] of found.links) {
      const url = new URL(link, href);
      const shape = shapeOf(url, label) + url.hash;
      if (!["http:", "https:"].includes(url.protocol)) dead.push(`${link} is not http(s), in ${href}`);
      else if (link.startsWith("#")) found.ids.includes(link.slice(1)) || dead.push(`${link} in ${href}`);
      else if (url.origin === SITE && !queue.has(url.href) && (shapes.get(shape) ?? 0) < PER_SHAPE) {
        shapes.set(shape, (shapes.get(shape) ?? 0) + 1);
        queue.set(url.href, href);
      }
    }
  }
  return { followed: queue.size, dead };
}

// One address for each kind of page, by name.
export async function everyPage() {
  const json = async (path) => (await fetch(SITE + path)).json();
  const first = async (type) => (await json(`/api/v1/events?type=${type}&limit=1`)).events[0];
  const endpoint = async (query) => (await json(`/api/v1/endpoints?${query}`)).endpoints[0];
  const [good, bad] = [await endpoint("q=truetick"), await endpoint("verdict=fail")];
  const plain = "observatory observatory/state leaderboard leaderboard/payees leaderboard/agents analytics ledger digests accuracy corrections operator-log methodology payee claim dispute sample submit signup faq legal/terms docs/api";
  const agentClaim = (await json("/api/v1/events?type=claim.accepted")).events.find((one) => one.event.agent);
  return {
    front: "/",
    ...Object.fromEntries(plain.split(" ").map((path) => [path.replace("/", "-"), `/${path}`])),
    "endpoint-good": `/observatory/e/${good.id}`,
    "endpoint-failing": `/observatory/e/${bad.id}`,
    seller: `/seller/${new URL(good.url).hostname}`,
    search: "/observatory?q=price+of+ethereum&tier=gold",
    "evidence-endpoint": `/observatory/e/${good.id}/samples`,
    "evidence-accuracy": "/accuracy/verdicts?said=WARN",
    purchase: `/ledger/${(await first("payment.settled")).seq}`,
    "one-payee": `/payee/${good.offers[0].payTo}`,
    agent: `/agent/${agentClaim.event.agent.split(" ")[1]}`,
    "one-dispute": `/dispute/${(await first("dispute.opened")).seq}`,
  };
}
