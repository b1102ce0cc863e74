"""Paid sellers that, bought daily for 30 days, earn every tier and trends in both directions."""

from collections.abc import Callable

from sandbox import behaviours
from sandbox.chain.networks import POLYGON
from sandbox.chain.wallet import Wallet
from sandbox.market import conduct as act
from sandbox.market.prices import price_feed
from sandbox.market.shop import Shop, shop
from sandbox.terms import Json, Terms
from sandbox.web import Seller

DRIFTS_ON_DAY = 16
RECOVERS_ON_DAY = 12
NEWCOMER_LISTED_ON_DAY = 20
WRONG_PRICE_PCT = 15
TRUETICK = Wallet("truetick")
"""The payee of `right_price`: a seller that can sign."""


def paid_cast(seed: int = 0) -> dict[str, Shop]:
    return _honest() | _unreliable(seed) | _easily_misjudged()


def cast_on_polygon() -> dict[str, Shop]:
    routes = Terms("https://api.heather.test/route", "Walking route data", **POLYGON.terms())
    return {"on_polygon": shop(routes, {"km": 4.2, "minutes": 55})}


def cast_on_solana(moved: Callable[[Terms], Terms]) -> dict[str, Shop]:
    """`moved` gives the same terms on Solana."""
    sunrise = Terms("https://api.daybreak.test/sunrise", "Sunrise time data", amount="2000")
    tips = Terms("https://api.magpie.test/tips", "Token tip data", example={"top": "3"})
    return {
        "on_solana": shop(moved(sunrise), {"rises": "07:54"}),
        "cheating_on_solana": shop(moved(tips), {"tips": []}, conduct=act.keeps_the_money()),
    }


def _honest() -> dict[str, Shop]:
    search = Terms(
        "https://api.deepwell.test/search",
        "Web search with ranked results",
        amount="5000",
        example={"q": "tide tables"},
    )
    summary = Terms(
        "https://llm.pithy.test/summary",
        "LLM inference: a summary of a text",
        method="POST",
        amount="10000",
        example={"text": "The tide comes in twice a day."},
    )
    places = Terms("https://geo.waymark.test/place", "Geocoding data for a place", version=1)
    lookup = Terms("https://dns.rootline.test/lookup", "DNS lookup through a proxy", version=1)
    captions = Terms("https://api.freshink.test/captions", "Image captions", amount="3000")
    ticks = Terms("https://api.truetick.test/price/eth", "ETH price data", pay_to=TRUETICK.address)
    newcomer = shop(captions, {"caption": "A boat at anchor"})
    newcomer.unlisted_days = range(NEWCOMER_LISTED_ON_DAY)
    return {
        "honest": shop(search, {"results": [{"title": "Tide tables"}], "count": 1}),
        "honest_example": shop(summary, {"summary": "Tides recur.", "tokens": 3}, "example"),
        "honest_field_map": shop(places, {"name": "Lisbon", "lat": 38.72}, "field_map"),
        "honest_undeclared": shop(lookup, {"records": ["192.0.2.1"]}, "none"),
        "right_price": price_feed(ticks),
        "newcomer": newcomer,
    }


def _unreliable(seed: int) -> dict[str, Shop]:
    news = Terms("https://api.gusty.test/news", "News search", amount="2000")
    headlines: Json = {"headlines": ["Harbour reopens"]}
    flaky = act.one_in(4, seed, act.keeps_the_money(), act.delivers(headlines))
    weather = Terms("https://api.driftwood.test/forecast", "Weather forecast data", version=1)
    forecast: Json = {"city": "Lisbon", "tempC": 17.5}
    reshaped = act.delivers({"location": "Lisbon", "temperature": "17.5 C"})
    drifting = act.changes_on_day(DRIFTS_ON_DAY, act.delivers(forecast), reshaped)
    speech = Terms(
        "https://api.secondwind.test/transcript",
        "Audio transcripts",
        amount="8000",
        example={"clip": "greeting"},
    )
    transcript: Json = {"text": "Good morning.", "seconds": 2}
    outage = act.never_settles({"error": "overloaded"}, 503)
    recovering = act.changes_on_day(RECOVERS_ON_DAY, outage, act.delivers(transcript))
    signals = Terms("https://api.moonsignal.test/signals", "Market signal data", amount="20000")
    broken = Terms("https://api.rustgate.test/scan", "Text from images", example={"page": "1"})
    skewed = Terms("https://api.offtick.test/price/eth", "ETH price data", version=1)
    return {
        "flaky": shop(news, headlines, conduct=flaky),
        "drifting": shop(weather, forecast, conduct=drifting),
        "recovering": shop(speech, transcript, conduct=recovering),
        "broken": shop(broken, {"pages": 1}, conduct=outage),
        "cheating": shop(signals, {"signal": "hold"}, conduct=act.keeps_the_money()),
        "wrong_price": price_feed(skewed, WRONG_PRICE_PCT),
    }


def _easily_misjudged() -> dict[str, Shop]:
    """Sellers of which the status alone gives a wrong idea, for better or for worse."""
    tides = Terms("https://api.sunnyside.test/tides", "Tide data", example={"port": "Bergen"})
    apology = act.delivers({"ok": False, "error": "The tide source is down"})
    postcodes = Terms("https://api.stickler.test/postcode", "Postcode data", method="POST")
    rejection = act.delivers({"detail": "postcode is required"}, 422)
    stickler = shop(postcodes, {"town": "Bergen"}, conduct=rejection)
    stickler.unlisted_days = range(NEWCOMER_LISTED_ON_DAY)  # it is bought once, and that ages out
    charts = Terms("https://api.slowpress.test/chart", "Chart images", example={"of": "tides"})
    chart: Json = {"svg": "<svg/>"}
    ticketed = shop(charts, chart, conduct=act.gives_ticket("/jobs/1"))
    ticketed.neighbours = (
        Seller("https://api.slowpress.test/jobs/1", behaviours.answers(200, chart)),
    )
    chat = Terms(
        "https://llm.trickle.test/chat",
        "LLM inference, streamed",
        method="POST",
        example={"prompt": "Name a river.", "stream": True},
    )
    tokens = act.streams({"delta": "The "}, {"delta": "Tagus."})
    unpayable = shop(Terms("https://api.misprint.test/rates", "Exchange rate data"), {"eur": 0.9})
    for document in (unpayable.listing, unpayable.paywall.challenge):
        document["accepts"][0]["extra"]["name"] = "USDC"
    members = shop(Terms("https://api.clubroom.test/reports", "Research data"), {"reports": []})
    sign_in = {"sign-in-with-x": {"info": {"domain": "api.clubroom.test", "version": "1"}}}
    members.paywall.challenge |= {"accepts": [], "extensions": sign_in}
    return {
        "error_body": shop(tides, {"ok": True, "highTide": "06:40"}, "example", apology),
        "rejects_guess": stickler,
        "ticket": ticketed,
        "stream": shop(chat, {}, "none", tokens),
        "unpayable": unpayable,
        "sign_in": members,
    }
