"""Candidates for the planner, made without a ledger."""

from ledger.days import DAY_MS
from ledger.events.payments import PlanAdopted
from probers.buying.seats import Candidate
from probers.buying.shares import domains_by, installed_suffix_list
from probers.buying.side_effects import side_effect
from projections.rules.urls import host_of, is_template, split_url

MIDNIGHT = 20_000 * DAY_MS
SETTINGS = PlanAdopted(1, "5000000", "250000", 100, installed_suffix_list().digest)
domain_of = domains_by(installed_suffix_list())


def candidate(host, price=1000, path="/", pay_to=None, **more):
    url = f"https://{host}{path}"
    return Candidate(url, host, domain_of(host), pay_to or f"0x{host}", price, **more)


def from_catalog(listings):
    """Those that ask for USDC on Base under the cap, and whose path is safe to call."""
    found = {}
    for listing in listings:
        url, offer = listing["resource"], listing["accepts"][0]
        price, path = int(offer.get("amount") or offer["maxAmountRequired"]), split_url(url)[1]
        safe = not (is_template(path) or side_effect("GET", path, ""))
        if safe and offer["network"] in ("base", "eip155:8453") and 0 < price <= 250_000:
            found[url] = candidate(host_of(url), price, path, offer["payTo"])
    return list(found.values())


FARMS = {
    "subdomains": [candidate(f"s{n}.farm.com", calls_30d=10**9) for n in range(2000)],
    "dear ones": [candidate(f"s{n}.farm.com", 100_000, calls_30d=10**9) for n in range(500)],
    "paths": [candidate("farm.com", 5000, f"/{n}", calls_30d=10**9) for n in range(2000)],
    "one wallet": [candidate(f"s{n}.vercel.app", 5000, pay_to="0xfarm") for n in range(500)],
}
