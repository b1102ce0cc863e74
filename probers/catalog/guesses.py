"""Makes up a value for a required input that the seller describes, and gives no sample of.

Every value is harmless: hosts, mailboxes and numbers are those reserved for examples, and the
addresses are a token's contract and one that nobody holds. Nothing is made up for an input that
would make the request act, holds a secret, or must name something real. No pattern is ever run.
"""

import math
import re
from typing import Any

from probers.buying.side_effects import side_effect
from probers.checking.documents import dig, words_of

MAX_DEPTH = 4
MAX_ITEMS = 5
MAX_TEXT_CHARS = 200
MAX_CHOICES = 20

URL, EMAIL, QUESTION = "https://example.com/", "nobody@example.com", "What is two plus two?"
NOBODY = "0x000000000000000000000000000000000000dEaD"
USDC_ON_BASE = "0x833589fCD6eDb6E08f4c7C32D4f71b54bdA02913"
DATE = "2025-01-02"

_BY_FORMAT = {
    **dict.fromkeys(("uri", "url", "iri", "uri-reference"), URL),
    **dict.fromkeys(("email", "idn-email"), EMAIL),
    **dict.fromkeys(("hostname", "idn-hostname"), "example.com"),
    "date": DATE,
    "date-time": f"{DATE}T00:00:00Z",
    "time": "00:00:00Z",
    "duration": "P1D",
    "ipv4": "192.0.2.1",
    "ipv6": "2001:db8::1",
    "uuid": "00000000-0000-4000-8000-000000000000",
}
# The first row with a word of the input's name gives its value. None: we do not guess it.
_BY_NAME: dict[str, str | None] = {
    "url uri link website site": URL,
    "email mail": EMAIL,
    "domain host hostname": "example.com",
    "ip": _BY_FORMAT["ipv4"],
    "phone": "+12025550100",
    "symbol ticker coin asset": "BTC",
    "contract token": USDC_ON_BASE,
    "wallet address account owner": NOBODY,
    "chain network": "base",
    "date": DATE,
    "city location": "London",
    "country": "US",
    "language lang locale": "en",
    "currency": "USD",
    "prompt question message input": QUESTION,
    "id txid tx hash code image file audio video": None,
}
_SECRETS = re.compile(
    r"\b(key|apikey|secret|password|passphrase|mnemonic|seed|credential|auth|authorization|jwt"
    r"|signature|(access|api|bearer|refresh|session|bot) token)\b"
)
_TARGETS = re.compile(
    r"\b(recipients?|receiver|beneficiary|b?cc|destination|callback|webhook|notify|confirm)\b"
    r"|^to( address| email| number| wallet)?$"
)
_COMMANDS = re.compile(r"\b(action|operation|op|command|cmd|method|mode|sql|script)\b")
_REHEARSES = re.compile(r"\b(dry|dryrun|simulate|preview|test|sandbox|readonly|read only)\b")
_NAMES_SOMEONE = re.compile(r"\w@\w|://|^\+\d{7}")
_OFFERED = re.compile(
    r"\b(?:e\.g\.|options:|supported:|available \w+:),? ?['\"]?(\w{1,30})['\",/)]"
)
_TYPE = re.compile(r"(str|text|number|float|int|bool|array|object|file)(?:ing|eger|ean)?\b")


def asks_for_deed(name: str, value: Any) -> bool:
    """Whether an input with this value tells the seller to act, or whom to contact."""
    said = " ".join(words_of(name))
    if value is True or value == "true":
        return bool(_acts(said) or _TARGETS.search(said)) and not _REHEARSES.search(said)
    if _TARGETS.search(said) and _NAMES_SOMEONE.search(str(value)):
        return True
    return _COMMANDS.search(said) is not None and _acts(value)


def harmless_choice(name: str, field: Any) -> Any:
    """The first of a schema's `const`, `default` and `enum` that asks for nothing to be done."""
    said, listed = " ".join(words_of(name)), dig(field, "enum")
    choices = [dig(field, "const"), dig(field, "default")]
    choices += listed[:MAX_CHOICES] if isinstance(listed, list) else []
    choices = [choice for choice in choices if choice not in (None, "")]
    if choices and isinstance(choices[0], bool) and dig(field, "const") is None:
        return bool(_REHEARSES.search(said)) or (choices[0] and not asks_for_deed(name, True))
    harmless = [choice for choice in choices if not asks_for_deed(name[:MAX_TEXT_CHARS], choice)]
    return min(harmless, key=_acts, default=None)  # "buy" may be only the side of a quote


def made_up(name: str, field: Any, depth: int = 0) -> Any:
    """A value for a field of a JSON Schema or a field map, or None if we should not guess."""
    said = " ".join(words_of(name[:MAX_TEXT_CHARS]))
    if depth > MAX_DEPTH or _SECRETS.search(said) or _TARGETS.search(said):
        return None
    if not isinstance(field, dict):
        field = {"type": field, "description": field}
    if any(field.get(key) is not None for key in ("const", "enum")) or (
        depth and field.get("default")
    ):
        return harmless_choice(name, field)
    if (first := dig(field, "anyOf", "0") or dig(field, "oneOf", "0")) is not None:
        return made_up(name, first, depth + 1)
    if "$ref" in field or "allOf" in field or _COMMANDS.search(said):
        return None
    match _type_of(field):
        case "bool":
            return _REHEARSES.search(said) is not None
        case "int" | "number" | "float":
            return _number(field)
        case "array":
            return _array(name, field, depth)
        case "object":
            return _object(field, depth)
        case "file":
            return None
    return _text(said, field)


def _type_of(field: dict[str, Any]) -> str:
    stated = field.get("type") or ("object" if "properties" in field else "")
    names = (str(one).lower() for one in (stated if isinstance(stated, list) else [stated]))
    return next((found[1] for name in names if (found := _TYPE.match(name))), "str")


def _acts(value: Any) -> bool:
    return side_effect("POST", "/" + str(value)[:MAX_TEXT_CHARS], "") is not None


def _bound(field: dict[str, Any], key: str, otherwise: float) -> float:
    value = field.get(key)
    is_number = isinstance(value, int | float) and not isinstance(value, bool)
    return float(field[key]) if is_number and abs(field[key]) < 1e15 else otherwise


def _number(field: dict[str, Any]) -> float | None:
    """The whole number nearest to 1 that is allowed, or else the middle of the range."""
    low, high = _bound(field, "minimum", -1e15), _bound(field, "maximum", 1e15)
    above, below = _bound(field, "exclusiveMinimum", -1e15), _bound(field, "exclusiveMaximum", 1e15)
    least = max(math.ceil(low), math.floor(above) + 1)
    most = min(math.floor(high), math.ceil(below) - 1)
    if least > most:
        return (max(low, above) + min(high, below)) / 2
    step = max(1, int(_bound(field, "multipleOf", 1)))
    return math.ceil(min(max(1, least), most) / step) * step


def _array(name: str, field: dict[str, Any], depth: int) -> list[Any] | None:
    count = int(max(1, _bound(field, "minItems", 1)))
    if name == "messages" and dig(field, "items", "properties") is None:
        return [{"role": "user", "content": QUESTION}]
    item = made_up(name, field.get("items") or {"description": field.get("description")}, depth + 1)
    most = 1 if isinstance(item, list | dict) else MAX_ITEMS  # so that nesting cannot multiply
    return None if item is None or count > most else [item] * count


def _object(field: dict[str, Any], depth: int) -> dict[str, Any] | None:
    required, fields = field.get("required"), field.get("properties")
    if not isinstance(fields, dict):
        return None
    names = dict.fromkeys(map(str, required)) if isinstance(required, list) else {}
    made = {name: made_up(name, fields.get(name), depth + 1) for name in names}
    return None if None in made.values() else made


def _text(said: str, field: dict[str, Any]) -> str | None:
    if known := _BY_FORMAT.get(str(field.get("format"))):
        return known
    if field.get("format") in ("binary", "byte", "password"):
        return None
    words = {form for w in said.split() for form in (w, w.removesuffix("s"), w.removesuffix("es"))}
    named = [value for names, value in _BY_NAME.items() if not words.isdisjoint(names.split())]
    offered = _OFFERED.search(str(field.get("description"))[:MAX_TEXT_CHARS].lower())
    if named:
        text = named[0]
    elif "pattern" in field:
        text = None
    elif offered and not _acts(offered[1]) and not offered[1].startswith("0x"):
        text = offered[1]
    else:
        text = "example"
    least, most = _bound(field, "minLength", 0), _bound(field, "maxLength", MAX_TEXT_CHARS)
    if text == "example" and least <= MAX_TEXT_CHARS:
        text = text.ljust(int(least), "s")[: max(1, int(most))]
    return text if text and least <= len(text) <= most else None
