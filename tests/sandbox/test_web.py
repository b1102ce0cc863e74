import gzip

import httpx
import pytest
from aiohttp import web

from sandbox.behaviours import answers, hang_up
from sandbox.web import Seller, open_web


@pytest.fixture
async def server():
    async with open_web() as server:
        yield server


@pytest.fixture
async def client(server):
    async with httpx.AsyncClient(transport=server.transport, timeout=30) as client:
        yield client


async def echo(request):
    return web.json_response({"url": str(request.url), "body": await request.text()})


async def test_a_seller_and_the_log_see_the_request_as_the_client_made_it(server, client):
    seller = server.mount(Seller("https://shop.test/a:b/c%20d", echo))
    url = "https://shop.test:8443/a:b/c%20d?q=x%26y"
    answer = await client.post(url, content=b"hello", headers={"X-Payment": "signed"})

    assert answer.json() == {"url": url, "body": "hello"}
    [seen] = server.received(seller.url)
    assert (seen.method, seen.url, seen.body) == ("POST", url, b"hello")
    assert (seen.headers["host"], seen.headers["X-PAYMENT"]) == ("shop.test:8443", "signed")
    assert "content-type" not in seen.headers


@pytest.mark.parametrize(
    ("asked", "mounted"),
    [
        ("https://a.test/x", "https://a.test/x"),
        ("http://A.test./x?extra=1", "https://a.test/x"),
        ("https://a.test/x?plan=pro&extra=1", "https://a.test/x?plan=pro"),
        ("https://b.test/x", "https://B.test/x"),
        ("https://a.test/items/7", "https://a.test/items/:id"),
        ("https://a.test/items/all", "https://a.test/items/all"),
        ("https://a.test/users/7.json", "https://a.test/users/%7Bid%7D.json"),
        ("https://b.test", "https://b.test/"),
        ("https://bücher.test/é", "https://bücher.test/é"),
    ],
)
async def test_sellers_are_found_by_host_and_path_with_or_without_the_transport(
    server, client, asked, mounted
):
    for url in (
        *("https://a.test/x?plan=pro", "https://a.test/x", "https://B.test/x", "https://b.test/"),
        *("https://a.test/items/:id", "https://a.test/items/all", "https://bücher.test/é"),
        "https://a.test/users/%7Bid%7D.json",
    ):
        server.mount(Seller(url, answers(200, {"mounted": url})))
    assert (await client.get(asked)).json() == {"mounted": mounted}
    async with httpx.AsyncClient(verify=False) as plain:
        assert (await plain.get(server.direct_url(asked))).json() == {"mounted": mounted}


async def test_an_unmounted_path_or_host_is_not_found(server, client):
    server.mount(Seller("https://a.test/items/:id", echo))
    for url in ("https://a.test/items/1/2", "https://b.test/items/1", "https://a.test/control"):
        assert (await client.get(url)).status_code == 404


@pytest.mark.parametrize("url", ["https://shop.invalid/x", "ftp://a.test/", "https://a.test/\0"])
async def test_only_test_hosts_can_be_mounted(server, url):
    with pytest.raises(ValueError, match="cannot be a seller's URL"):
        server.mount(Seller(url, echo))


@pytest.mark.parametrize("host", ["shop.invalid", "a.test.invalid", "localhost", "[::1]", "test"])
async def test_other_hosts_are_refused_before_any_look_up(server, client, host):
    with pytest.raises(httpx.ConnectError, match="reaches only"):
        await client.get(server.control_url.replace("127.0.0.1", host))
    assert not server.log


async def test_case_18_going_offline_takes_the_control_url_down_too(server, client):
    seller = server.mount(Seller("https://a.test/", echo))
    server.transport.unreachable.add("a.test")
    with pytest.raises(httpx.ConnectError):
        await client.get(seller.url)
    assert (await client.head(server.control_url)).status_code == 200
    server.transport.offline = True
    with pytest.raises(httpx.ConnectError):
        await client.head(server.control_url)


async def test_the_transport_hands_over_undecoded_bytes(server, client):
    packed = gzip.compress(b"hello")

    async def compressed(_):
        return web.Response(body=packed, headers={"Content-Encoding": "gzip"})

    seller = server.mount(Seller("https://a.test/", compressed))
    async with client.stream("GET", seller.url) as answer:
        assert b"".join([chunk async for chunk in answer.aiter_raw()]) == packed
    assert (await client.get(seller.url)).content == b"hello"


async def test_a_dropped_request_is_never_sent_again(server, client):
    seller = server.mount(Seller("https://a.test/", hang_up))
    await client.get(server.control_url)
    with pytest.raises(httpx.RemoteProtocolError):
        await client.get(seller.url)
    assert len(server.received(seller.url)) == 1


async def test_closing_one_client_leaves_the_transport_open_for_others(server, client):
    await httpx.AsyncClient(transport=server.transport).aclose()
    assert (await client.get(server.control_url)).text == "ok"
