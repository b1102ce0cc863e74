"""The vantages that the ledger has enrolled."""

from ledger.days import to_iso
from projections.answers.stamp import Part, Stamped, iso_or_null, stamp
from projections.folds.vantages import VANTAGES, Vantage
from projections.store.view import View


class VantageAnswer(Part, frozen=True):
    name: str
    public_key: str
    seq: int
    enrolled_at: str
    revoked_at: str | None
    last_reported_at: str | None
    probes: int


class VantageList(Stamped, frozen=True):
    vantages: list[VantageAnswer]


async def vantages_in_force(view: View) -> dict[str, Vantage]:
    return {name: v for name, v in (await view.scan(VANTAGES)).items() if v.revoked_at is None}


async def vantage_list(view: View) -> VantageList:
    vantages = [
        VantageAnswer(
            name=name,
            public_key=vantage.public_key,
            seq=vantage.seq,
            enrolled_at=to_iso(vantage.enrolled_at),
            revoked_at=iso_or_null(vantage.revoked_at),
            last_reported_at=iso_or_null(vantage.reported_at),
            probes=vantage.probes,
        )
        for name, vantage in (await view.scan(VANTAGES)).items()
    ]
    return VantageList(vantages=vantages, **stamp(view))
