"""Guesses whether paying would make something happen, rather than only return something.

A word about moving money, sending or deleting acts unless its neighbours show that it is only
talked about. Other words act only where they stand as a verb.
"""

import re
from collections.abc import Sequence
from functools import lru_cache
from urllib.parse import unquote

from probers.checking.documents import words_of
from projections.rules.urls import is_placeholder


def _set(words: str) -> frozenset[str]:
    return frozenset(words.split())


READING_METHODS = frozenset({"GET", "HEAD", "POST"})

_SENDS = _set("delete destroy erase purge wipe remove revoke send upload notify broadcast")
_SPENDS = _set("bet buy donate mint order purchase swap tip topup unstake wager withdraw")
_MOVES_MONEY = _SPENDS | _set(
    """airdrop bid bridge burn checkout deposit disburse pay payout redeem refund remit sell stake
    trade transfer"""
)
_COMMITS = _set(
    "cancel deploy enrol enroll join publish renew rsvp signup subscribe unregister unsubscribe"
)
_MAY_BE_NOUNS = _set("book claim hire post register rent reserve schedule submit vote")
_GRAVE = _SENDS | _MOVES_MONEY
_ACTIONS = _GRAVE | _COMMITS | _MAY_BE_NOUNS

_LIGHT_VERBS = _set(
    "cast close create execute initiate issue launch make open place provision start"
)
_DEEDS = _set(
    """account appointment ballot bet booking bounty deployment instance invoice order payment
    position registration reservation server subscription swap trade transaction transfer vault vote
    vps wallet"""
)
"""What a light verb acts on: "place a bet", but not "create an image"."""

_ADDED_BY_POSTING = _set(
    "bet booking order payment registration reservation sms subscription transfer vote withdrawal"
)
_RETOUCHED = _set("background bg duplicate noise watermark")  # removed from a copy, not deleted

_BOOKED = _DEEDS | _set(
    "agent car domain flight hotel meeting name reward room seat slot table ticket token tweet"
)
_READS = _set(
    """analyse analyze calculate check compare decode detect estimate explain fetch find get list
    look lookup monitor predict query quote read retrieve return scan search show simulate
    summarize track validate verify"""
)
_ENQUIRIES = _set("estimate fee preview quote simulate simulation status")
_TOPICS = _ENQUIRIES | _set(
    """activity address advice analysis analytics authority book calendar check checker count
    data depth detail event flow history idea info intel list log lookup metadata metric news odds
    pressure price rate ratio recommendation risk route search signal stat statistic suggestion
    summary tax tracker trend volume"""
)
"""After a word that could act, these show that it is a subject: "swap volume"."""

_BEFORE_A_VERB = _set(
    "also and automatically can directly instantly it or that then to which will you"
)
_BEFORE_A_NOUN = _set("a an any ascending by descending each every of per sort the")
_ARTICLES = _set("a an the your any my one some this")
_ONLY_TALK = _set("before how never no not should what when where whether without")
_INPUTS = _set("json prompt query question request url")

_CLAUSE_END = re.compile(r"[.!?;:,|()\n]\s|[|()\n]|\s[-\u2013\u2014]\s")
# Hashes and addresses hold no words.
_IDENTIFIER = re.compile(r"(?<![a-zA-Z\d])(?=[a-zA-Z]*+\d)[a-zA-Z\d]{24,}")
_FIGURE_OF_SPEECH = re.compile(r"\b(in order to|buy(/|-| or | and )sell)\b", re.IGNORECASE)
_TWO_WORDS = re.compile(r"\b(top|sign)s?[-_ ](up)\b", re.IGNORECASE)
_NUMBER = re.compile(r"(?<![\w.,])\d[\d.,]*+")
# Verbs that act only with certain objects: "text a number", but not "text to speech".
_PHRASE = re.compile(
    r"(e?mail|text|tweet|fund|gift|terminate)s? (a|an|any|the|your|from)\b"
    r"|(move|wire|lend|refuel)s? (some |your )?(funds|money|usdc|eth|gas|tokens)\b"
    r"|(call|make|place)s? (a |any )?(phone|voice call)|(drop|clear)s? (a|all|the)\b"
    r"|launch(es)? (a|your) (new )?(token|coin|memecoin)|spins? up|signs? (a|the) petition"
)
_GRAVE_OPENINGS = _GRAVE - _set("bridge order pay swap trade")  # as often a subject, or the fee
_RECEIPTS = _set("booking confirmation reservation")
_TOKEN_SALE = re.compile(
    r"\bpay \$?\d[^.]{0,20}\b(get|receive) \d[\d,.]*+ (\$[a-z]|\w++ token)", re.IGNORECASE
)
_DONE_FOR_US = re.compile(r"\b(minted|sent|shipped|transferred) to your\b", re.IGNORECASE)


def side_effect(method: str | None, path: str, description: str) -> str | None:
    """The evidence, in words. Only whole words count: "newest tokens minted" just reads."""
    if method is not None and method not in READING_METHODS:
        return f"its method is {method}"
    described = _deed_in_description(description)
    stems = set(map(_stem, _words(description)))
    reads = not stems.isdisjoint(_READS | _TOPICS) and stems.isdisjoint(_RECEIPTS)
    if word := _deed_in_path(path, nouns_act=bool(described) or (method == "POST" and not reads)):
        return f'its path says "{word}"'
    collection = "".join(_words(unquote(path))[-1:])
    if method == "POST" and not description and _stem(collection) in _ADDED_BY_POSTING:
        return f'it posts to "{collection}"'
    if _TOKEN_SALE.search(description):
        return "its description sells a token"
    if method != "POST":
        described = _opening_deed(description)
    return f'its description says "{described}"' if described else None


def _opening_deed(description: str) -> str | None:
    """A GET acts by its description only where that opens with a grave order: "Buy 1 token"."""
    first, after, *_ = *_words(_NUMBER.sub("some ", description)), "", ""
    grave = first in _GRAVE_OPENINGS or (first in _GRAVE - {"pay"} and after in _ARTICLES)
    opening = _CLAUSE_END.split(description, maxsplit=1)[0]
    return first if grave and _deed_in_description(opening) == first else None


def _deed_in_path(path: str, *, nouns_act: bool) -> str | None:
    segments = [_words(unquote(part)) for part in path.split("/") if not is_placeholder(part)]
    last = _stem(next((words[-1] for words in reversed(segments) if words), ""))
    previous = ""
    for words in filter(None, segments):
        for place, word in enumerate(words):
            after = _stem(words[place + 1]) if place + 1 < len(words) else ""
            topics = _harmless_after(word)
            only_read = after in topics or last in topics or (place > 0 and words[0] in _READS)
            if word in _GRAVE:
                acts = True
            elif word in _MAY_BE_NOUNS:
                acts = place == 0 and previous != "order" and (nouns_act or after in _BOOKED)
                acts = acts or (word in ("claim", "register", "vote") and words == [word] == [last])
            else:
                deed = after in _DEEDS or (not after and _stem(previous) in _DEEDS)
                acts = word in _COMMITS or (word in _LIGHT_VERBS and deed)
            if acts and not only_read:
                return word
            previous = word
    return None


def _deed_in_description(description: str) -> str | None:
    if done := _DONE_FOR_US.search(description):
        return done[1].lower()
    for clause in _CLAUSE_END.split(_NUMBER.sub("some ", description)):
        words = _words(clause)
        if _PHRASE.match(" ".join(words)):
            return words[0]
        for place, word in enumerate(words):
            before, after = words[max(0, place - 3) : place], words[place + 1 : place + 5]
            if _acts(word, before, [*map(_stem, after), ""], _stem(words[0]) in _READS):
                return word
    return None


def _acts(word: str, before: Sequence[str], after: Sequence[str], in_a_reading: bool) -> bool:
    """Whether a word of a clause is a verb that acts, judging by a few words on each side."""
    verb, previous = _stem(word), before[-1] if before else ""
    if not (verb in _ACTIONS or verb in _LIGHT_VERBS) or not _ONLY_TALK.isdisjoint(before):
        return False
    if after[0] in _harmless_after(verb) or not _RETOUCHED.isdisjoint(after[:2]):
        return False
    has_object = after[0] in _ARTICLES or (verb != word and after[0] in _BOOKED)
    if in_a_reading:  # "Find a hotel and book a room", but not "List swaps and transfers"
        stands_as_verb = previous in ("and", "then") and (has_object or verb in _SENDS)
    elif verb != word:
        stands_as_verb = has_object or (not before and after[0] not in ("", "and", "by", "of"))
    elif verb in _SENDS | _SPENDS:
        stands_as_verb = previous not in _BEFORE_A_NOUN
    else:
        stands_as_verb = not before or previous in _BEFORE_A_VERB or (has_object and verb in _GRAVE)
    if not stands_as_verb:
        return False
    if verb in ("post", "send", "submit") and not _INPUTS.isdisjoint(after[:3]):
        return False  # "Send a prompt" says how to call it
    if verb in _LIGHT_VERBS or verb == "pay":  # every seller says "pay"
        return not (_DEEDS | {"bill"}).isdisjoint(after) and _TOPICS.isdisjoint(after)
    if verb in _MAY_BE_NOUNS:
        return has_object or after[0] in _BOOKED or after[0] in ("for", "on", "to")
    return True


def _harmless_after(verb: str) -> frozenset[str]:
    """Few words excuse a verb of sending or deleting: "delete history" acts."""
    return _ENQUIRIES | _RETOUCHED if verb in _SENDS else _TOPICS - {verb}


@lru_cache(2**14)
def _stem(word: str) -> str:
    """Without the ending of a plural or of "she sends"."""
    if word.endswith("shes"):
        return word[:-2]
    return (
        word
        if word.endswith(("ss", "us", "is", "ics", "news", "odds", "sms", "vps"))
        else word.removesuffix("s")
    )


def _words(text: str) -> list[str]:
    text = _FIGURE_OF_SPEECH.sub(" ", _IDENTIFIER.sub(" ", text))
    return words_of(_TWO_WORDS.sub(r"\1\2", text))
