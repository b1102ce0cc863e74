"""Made-up sellers that ask for payment and take none. None hangs, so simulated days stay short."""

import sys
from collections.abc import Container
from dataclasses import replace

from aiohttp.typedefs import Handler

from sandbox import behaviours as act
from sandbox.terms import Terms, address_of
from sandbox.web import Seller

_FROM_DAY_5 = range(5, sys.maxsize)


def _seller(
    terms: Terms, latency_ms: int, handler: Handler | None = None, unlisted: Container[int] = ()
) -> Seller:
    return Seller(terms.url, handler or act.paywall(terms), terms.listing(), latency_ms, unlisted)


def dependable() -> list[Seller]:
    search = Terms(
        "https://api.lanternfish.test/v1/search",
        "Web search with ranked results and snippets",
        amount="5000",
        example={"q": "tide tables"},
    )
    chat = Terms(
        "https://api.quillwork.test/v1/chat/completions",
        "LLM inference: chat completions from an open-weight model",
        method="POST",
        amount="20000",
        example={"messages": [{"role": "user", "content": "Name three rivers."}]},
    )
    weather = Terms(
        "https://data.isobar.test/weather/:city",
        "Current weather data and a three-day forecast",
        path_params={"city": "lisbon"},
    )
    prices = Terms("https://feeds.tickwell.test/price/eth", "Spot price data for ETH", version=1)
    image = Terms(
        "https://studio.inkcap.test/image",
        "Image generation from a text prompt",
        version=1,
        method="POST",
        amount="40000",
    )
    rpc = Terms(
        "https://node.keelstone.test/rpc",
        "RPC access to an archive node",
        method="POST",
        amount="500",
        example={"jsonrpc": "2.0", "id": 1, "method": "eth_blockNumber"},
    )
    return [
        _seller(search, 12),
        _seller(chat, 70, act.only("POST", act.requires("messages", act.paywall(chat)))),
        _seller(weather, 18, unlisted={1}),
        _seller(prices, 6),
        _seller(image, 90),
        _seller(rpc, 3),
    ]


def _quirky(seed: int) -> list[Seller]:
    news = Terms("https://api.newsreel.test/search", "News search over the last 30 days")
    embed = Terms(
        "https://models.vectorloom.test/embeddings", "Embedding model inference", method="POST"
    )
    speech = Terms(
        "https://voice.larkspeak.test/speech", "Text to speech audio", method="POST", amount="8000"
    )
    rates = Terms("https://fx.crossquote.test/rates", "Exchange rate data for 160 currencies")
    proxy = Terms("https://edge.ferryline.test/proxy", "HTTP proxy in 12 regions", amount="2000")
    return [
        _seller(news, 35, act.flaky(0.3, seed, act.paywall(news))),
        _seller(embed, 25, act.only("POST", act.answers(402, embed.challenge()))),
        _seller(speech, 55, act.paywall(replace(speech, amount="12000"))),
        _seller(rates, 9, act.paywall(replace(rates, pay_to=address_of("crossquote treasury")))),
        _seller(proxy, 20, act.flaky(0.1, seed + 1, act.paywall(proxy))),
    ]


def not_selling() -> list[Seller]:
    papers = Terms("https://api.foliofind.test/search", "Search for research papers", version=1)
    video = Terms("https://render.reelsmith.test/video", "Short video clips", amount="50000")
    storage = Terms("https://files.coldcellar.test/objects", "Object storage by the megabyte")
    holidays = Terms("https://open.almanack.test/holidays", "Public holiday data by country")
    return [
        _seller(papers, 28, act.paywall(replace(papers, amount="$0.01", asset="USDC"))),
        _seller(video, 45, act.answers(500, {"error": "no renderer"}), unlisted=_FROM_DAY_5),
        _seller(storage, 15, act.answers(401, {"error": "API key required"})),
        _seller(holidays, 8, act.answers(200, {"holidays": ["01-01", "05-01", "12-25"]})),
    ]


def default_cast(seed: int = 0) -> list[Seller]:
    return [*dependable(), *_quirky(seed), *not_selling()]
