"""Six days in which one seller earns gold, one keeps our money, and a correction clears another."""

from types import SimpleNamespace

from msgspec.structs import replace

from anchoring.sealing import seal_days
from ledger.days import DAY_MS, MINUTE_MS, day_of
from ledger.events.catalog import CatalogSynced, EndpointDelisted, EndpointMissed
from ledger.events.corrections import Scope
from probelog.operator.correcting import apply_correction, plan_correction
from projections.rules.networks import NETWORK_IDS
from tests.deployments import OFFER, listed, probed
from tests.purchases import bought

HONEST, CHEAT, WRONGED, DEAD, PLAY = (
    f"https://{name}.test/data" for name in ("honest", "cheat", "wronged", "dead", "play")
)
UNBOUGHT = "https://cheats-other-host.test/data"
HOSTILE_NAME = "=cmd|' /C calc'!A0 <b>'); DROP TABLE probes; --"
DEAR = replace(OFFER, amount="100001", pay_to="0x" + "66" * 20)
ON_TESTNET = replace(OFFER, network=NETWORK_IDS["base-sepolia"], amount="9000000")


async def live(deployment, clock):
    """Gives the days' names. Each but the last is sealed."""
    append, days = deployment.ledger.append, []
    await append(*(listed(url, clock()) for url in (HONEST, WRONGED, DEAD)))
    await append(listed(PLAY, clock(), offers=(ON_TESTNET,)))
    await append(listed(CHEAT, clock(), name=HOSTILE_NAME, offers=(DEAR,)))
    for number in range(6):
        now = clock()
        days.append(day_of(now))
        await seal_days(deployment.ledger, deployment.notary)
        await append(*(probed(url, now) for url in (HONEST, WRONGED)))
        for url, offer in ((CHEAT, DEAR), (PLAY, ON_TESTNET)):
            probe = probed(url, now)
            await append(replace(probe, l0=replace(probe.l0, offers=(offer,))))
        await append(*(event for _ in range(7) for event in bought(HONEST, now)))
        if number == 1:
            for _ in range(2):
                await append(*bought(CHEAT, now, 500, offer=DEAR), *bought(WRONGED, now, 500))
            await append(*bought(CHEAT, now, 500, offer=DEAR))
            await append(*bought(PLAY, now, 500, offer=ON_TESTNET))
            await append(*bought(CHEAT, now, 500, offer=DEAR, settled=False))
            for ago in (15 * MINUTE_MS, 0):
                await append(probed(DEAD, now - ago, (None,), "fail", "timeout"))
        if number in (1, 2, 3):
            await append(
                EndpointMissed(DEAD, "catalog", now), *[EndpointDelisted(DEAD, now)] * (number == 3)
            )
            await append(CatalogSynced("catalog", now, True, 4, 0, 0, 0, 1, int(number == 3), 0))
        if number == 3:
            scope = Scope(evidence=("purchases",), url=WRONGED)
            plan = await plan_correction(deployment, "retract", "Our proxy failed.", scope=scope)
            await apply_correction(deployment, plan)
            await append(listed(UNBOUGHT, now, offers=(DEAR,)))
        if number < 5:
            clock.advance(DAY_MS)
    return SimpleNamespace(deployment=deployment, clock=clock, days=days)
