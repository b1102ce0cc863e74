"""The baseline for /tier: Litestar with one route that takes nothing and reads nothing."""

from litestar import Litestar, get


@get("/tier")
async def tier() -> dict[str, str]:
    return {"tier": "gold"}


app = Litestar([tier])
