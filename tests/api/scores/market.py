"""A ledger with a seller of each kind."""

from urllib.parse import quote

from ledger.days import DAY_MS
from ledger.events.templates import TemplateAdded, TemplateSpec
from tests.deployments import listed, probed
from tests.purchases import REFERENCE, append_past, bought

GOLD = "https://gold.test/v1/price"
AVOID = "https://cheat.test/data"
YOUNG = "https://young.test/a,b%2Fc/?q=1"
PENDING = "https://slow.test/x"
UNBOUGHT = "https://new.test/x"


def encoded(url):
    return quote(url, safe="")


async def fill(deployment, clock):
    """The deployment's own clock is a `Lagging` one, behind this."""
    now, past = clock(), []
    template = TemplateAdded(GOLD, TemplateSpec("GET", GOLD, ground_truth=REFERENCE))
    seq = (await deployment.ledger.append(template)).seq
    for days_ago in range(19, -1, -1):
        at = now - days_ago * DAY_MS
        l2 = "mismatch" if days_ago == 19 else "conform"
        truth_ppm = {0: 1_000_000, 1: 980_000}.get(days_ago, 990_000)
        past += bought(GOLD, at, l2=l2, truth_ppm=truth_ppm, opinion_ppm=800_000, template=seq)
        past += bought(AVOID, at, 500)
    await append_past(deployment, past)
    urls = (GOLD, AVOID, YOUNG, PENDING, UNBOUGHT)
    events = [e for url in urls for e in (listed(url), probed(url, now))]
    events += [*bought(YOUNG, now), *bought(YOUNG, now, 400, settled=False)]
    await deployment.ledger.append(*events, *bought(PENDING, now, settled=None))
