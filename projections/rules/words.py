"""Turns listings and typed searches into plain words, which a database then stems and indexes.

Words hold only letters and digits, in lower case. So no text is ever read as query syntax.
"""

import re
import unicodedata
from collections import Counter
from functools import lru_cache

STUFFED = "0stuffed0"
"""Indexed with a stuffed listing. A seller who writes it marks only its own."""

MAX_WORD_CHARS = 64
MAX_TERMS = 16
MAX_WORDS_IN_TERM = 16
STUFFED_REPEATS = 5  # of one word, if they are also a fifth of the description
STUFFED_LIST_WORDS = 25  # with no grammar among them
PRICE_CEILINGS = (0, 100, 500, 1000, 5000, 10_000, 50_000)  # atomic USDC. Most pass a higher one

_GRAMMAR = frozenset(
    """a about after all an and any are as at be been but by can could did do does for from had has
    have how i if in into is it its me my no not of on or our per s should so some than that the
    their them then there these they this to us was we were what when where which who why will with
    would you your http https www""".split()  # noqa: SIM905
)
_VAGUE = frozenset(
    """api apis best cheap cheapest current currently endpoint endpoints find get give gives good
    know latest like live look looking need now please right service services show something tell
    today tool want x402""".split()  # noqa: SIM905
)
_TICKERS = {"btc": "bitcoin", "eth": "ethereum", "sol": "solana"}

_UNSPACED = "\u3040-\u30ff\u3400-\u9fff"  # Chinese and Japanese: each character is a word
_WORD = re.compile(rf"[{_UNSPACED}]|[^\W_{_UNSPACED}]+")
_PART = re.compile(r"[A-Z]?[a-z]{2,}|[A-Z]{2,}(?![a-z])")
_NOT_IN_TAG = re.compile("[^a-z0-9]")
_HEX = re.compile(r"(0x)?[0-9a-fA-F]{8,}")


def indexed_words(listed: str) -> set[str]:
    """Of an endpoint's URL, name and description, given as three lines."""
    found = set[str]().union(*map(_spellings, _split(listed)))
    return found | {STUFFED} if is_stuffed(listed.split("\n", 2)[-1]) else found


def tag(fact: str) -> str:
    """A word by which the index narrows a search to a fact, such as a tier or a network."""
    return f"0{_NOT_IN_TAG.sub('', fact.lower())[:MAX_WORD_CHARS]}0"


def price_tags(atomic: int | None) -> list[str]:
    """One for each ceiling that a price is within, the lowest first."""
    within = [] if atomic is None else [most for most in PRICE_CEILINGS if atomic <= most]
    return [tag(f"within{most}") for most in within]


def terms_of(typed: str) -> list[tuple[str, ...]]:
    """What a search asks for. A term is what stood between spaces, such as a word or a URL.

    Vague words, such as "current", count only where there are no others.
    """
    pieces = (map(_plain, _split(piece)) for piece in re.split(r"[\s,;]+", typed))
    terms = [tuple([w for w in words if w not in _GRAMMAR][:MAX_WORDS_IN_TERM]) for words in pieces]
    telling = [term for term in terms if not _VAGUE.issuperset(term)]
    return list(dict.fromkeys(filter(None, telling or terms)))[:MAX_TERMS]


def is_stuffed(description: str) -> bool:
    """Whether it repeats a word over and over, or is a long list of keywords."""
    words = re.findall(r"[^\W\d_]{2,}", description.lower())
    counts = Counter(word for word in words if word not in _GRAMMAR)
    most = max((n for word, n in counts.items() if word[2:]), default=0)
    is_list = counts.total() == len(words) >= STUFFED_LIST_WORDS and description.isascii()
    return is_list or most >= max(STUFFED_REPEATS, len(words) / STUFFED_REPEATS)


def _split(text: str) -> list[str]:
    """Without accents."""
    if not text.isascii():
        decomposed = unicodedata.normalize("NFKD", text)
        text = "".join(c for c in decomposed if not unicodedata.category(c).startswith("M"))
    return _WORD.findall(text)


def _plain(word: str) -> str:
    lower = word.casefold()[:MAX_WORD_CHARS]
    return _TICKERS.get(lower, lower)


@lru_cache(maxsize=1 << 14)
def _spellings(word: str) -> frozenset[str]:
    """`getTokenPrice` is also found by each of its parts."""
    parts = () if _HEX.fullmatch(word) else _PART.findall(word)
    return frozenset(map(_plain, (word, *parts))) - _GRAMMAR
