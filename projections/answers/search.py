"""Turns a typed sentence into queries of the full-text index, from the best fit to the loosest.

Relevance is which of the sentence's terms a listing holds, and a rare term weighs more than a
common one. How often a listing says a word, or how long it is, counts for nothing.
"""

from collections.abc import Iterable, Sequence
from itertools import combinations
from math import log
from typing import NamedTuple

from projections.rules.words import STUFFED, terms_of
from projections.store.view import View

MAX_WEIGHED = 6  # the rarest terms. Each set of them may cost a query
COMMON = 500  # terms in so many listings all weigh the same
CLOSE_SHARE = 0.6  # of the terms' weight
MIN_PREFIX_CHARS = 3


class Search(NamedTuple):
    """Queries for `terms MATCH ?`. No listing is in two of `close`, `loose` and `stuffed`."""

    close: list[str]  # one for each set of terms that is most of the sentence, the heaviest first
    loose: list[str]  # for the other sets
    stuffed: str  # for stuffed listings with any term
    any_close: str
    any_term: str


async def search_for(view: View, typed: str) -> Search | None:
    """None if no listing holds any of its terms."""
    found = [await _known(view, words) for words in terms_of(typed)]
    known = sorted(filter(None, found))
    # A term that only stuffed listings hold must not make every other listing a loose fit.
    weighed = ([one for one in known if one[0]] or known)[:MAX_WEIGHED]
    if not (weights := {term: log(4 * COMMON / (1 + count)) for count, term in weighed}):
        return None

    def weight(terms: Iterable[str]) -> float:
        return sum(weights[term] for term in terms)

    def exactly(terms: Sequence[str]) -> str:
        return f"{all_of(terms)} NOT {_any([*(t for t in weights if t not in terms), STUFFED])}"

    sets = [some for n in range(len(weights)) for some in combinations(weights, n + 1)]
    sets.sort(key=weight, reverse=True)
    close = [some for some in sets if weight(some) >= CLOSE_SHARE * weight(weights)]
    any_term = _any(term for _, term in known)
    return Search(
        close=[exactly(some) for some in close],
        loose=[exactly(some) for some in sets[len(close) :]],
        stuffed=all_of([any_term, STUFFED]),
        any_close=_any(map(all_of, close)),
        any_term=any_term,
    )


async def count_matches(view: View, query: str, most: int) -> int:
    sql = f"SELECT COUNT(*) FROM (SELECT 1 FROM {view.texts} WHERE terms MATCH ? LIMIT ?) AS some_"
    return int((await view.select(sql, (query, most)))[0][0])


async def _known(view: View, words: Sequence[str]) -> tuple[int, str] | None:
    """How many unstuffed listings hold a term, and its query. A word may be only a beginning."""
    spellings = [all_of(words)]
    if len(words) == 1 and len(words[0]) >= MIN_PREFIX_CHARS:
        spellings.append(f"{words[0]}*")
    for term in spellings:
        count = await count_matches(view, f"{term} NOT {STUFFED}", COMMON)
        if count or await count_matches(view, term, 1):
            return count, term
    return None


def all_of(queries: Iterable[str]) -> str:
    return f"({' AND '.join(queries)})"


def _any(queries: Iterable[str]) -> str:
    return f"({' OR '.join(queries)})"
