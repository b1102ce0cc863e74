"""Reads pages as a browser would, and holds each to what every page promises."""

import re
from html.parser import HTMLParser
from urllib.parse import urldefrag

from projections.rules.urls import endpoint_id

BROWSER = {"accept": "text/html"}
POLICY = {"default-src 'none'", "script-src 'self'", "style-src 'self'", "form-action 'self'"}


class Page(HTMLParser):
    def __init__(self, response):
        super().__init__()
        self.url, self.status, self.elements, self._text = (
            response.url,
            response.status_code,
            [],
            [],
        )
        assert response.headers["content-type"].startswith("text/html"), response.text
        assert set(response.headers["content-security-policy"].split("; ")) >= POLICY
        self.feed(response.text)
        self.text = " ".join("".join(self._text).split())
        self.links = [link["href"] for link in self.all("a")]

    def handle_starttag(self, tag, attrs):
        attributes = dict(attrs)
        self.elements.append((tag, attributes))
        self._text.append(" " if tag in ("td", "th", "dd", "dt", "p", "li") else "")
        assert tag not in ("marquee", "style"), self.url
        assert not [name for name in attributes if re.match("on|style", name)], self.url
        assert tag != "script" or "src" in attributes, self.url
        for name in attributes.keys() & {"href", "src", "action"}:
            allowed = "/(?!/)|#|https?://" if tag == "a" else "/(?!/)"
            assert re.match(allowed, attributes[name]), (self.url, attributes)

    def handle_data(self, data):
        self._text.append(data)

    def all(self, tag):
        return [attributes for name, attributes in self.elements if name == tag]

    @property
    def fields(self):
        """What its forms would send untouched."""
        return {field["name"]: field["value"] for field in self.all("input") if "value" in field}

    @property
    def main(self):
        """The text above the stamp and the footer."""
        return self.text.partition("Computed from the first")[0]

    @property
    def next(self):
        return next((a["href"] for a in self.all("a") if a.get("rel") == "next"), None)


async def visit(client, path, status=200, **params):
    page = Page(await client.get(path, params=params or None, follow_redirects=True))
    assert page.status == status, page.text
    return page


async def submit(client, path, status=200, **fields):
    page = Page(await client.post(path, data=fields))
    assert page.status == status, page.text
    return page


async def crawl(client):
    """Every page that links lead to, by path. A dead link fails."""
    pages, queue = {}, ["/"]
    for path in queue:
        response = await client.get(path)
        assert response.status_code == 200, path
        if response.headers["content-type"].startswith("text/html"):
            pages[path] = Page(response)
            ours = [urldefrag(link).url for link in pages[path].links if link.startswith("/")]
            queue += [link for link in dict.fromkeys(ours) if link not in queue]
    return pages


def page_of(url):
    return f"/observatory/e/{endpoint_id(url)}"
