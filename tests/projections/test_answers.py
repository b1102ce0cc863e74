from ledger.days import DAY_MS
from projections.answers.endpoints import endpoint_list
from projections.answers.rankings import rankings
from projections.answers.state import observatory_state
from tests.deployments import listed, probed

URL = "https://seller.test/search"


async def test_a_probed_listing_is_ranked_until_its_evidence_ages_out(deployment, clock):
    await deployment.ledger.append(listed(URL), probed(URL, clock()))
    async with deployment.projections.current() as view:
        [row] = (await rankings(view)).data
        [endpoint] = (await endpoint_list(view, network="base", q="SEARCH")).endpoints
        assert (await observatory_state(view)).coverage.rate == 1
    assert (row.score, row.latency_p50, row.latency_p95, row.uptime_7d) == (93, 200, 290, 100)
    assert (endpoint.l0.verdict, endpoint.capability) == ("pass", "search")

    clock.advance(7 * DAY_MS)
    async with deployment.projections.current() as view:
        assert (await rankings(view)).data == []
        assert (await observatory_state(view)).coverage.rate == 0
