import re

import msgspec
import pytest

from ledger.entries import NO_PREVIOUS, decode_entry, decode_envelope, encode_entry, encode_event
from ledger.errors import InvalidEvent, TooOld
from ledger.events import EVENT_TYPES
from ledger.events.core import HostExcluded, RulesAdopted
from ledger.text import clean


def schemas(node):
    if isinstance(node, dict | list):
        yield node
        for child in node.values() if isinstance(node, dict) else node:
            yield from schemas(child)


@pytest.mark.parametrize("name", EVENT_TYPES)
def test_no_event_can_hold_a_float_or_an_integer_that_javascript_would_round(name):
    assert re.fullmatch(r"[a-z_]+\.[a-z_]+(\.v\d+)?", name)
    for node in schemas(msgspec.json.schema(EVENT_TYPES[name])):
        if isinstance(node, dict):
            assert node.get("type") != "number"
            if node.get("type") == "integer":
                assert -(2**53) <= node["minimum"] <= node["maximum"] <= 2**53


def test_an_entry_is_these_exact_bytes():
    entry = encode_entry(41, 1784150719964, NO_PREVIOUS, encode_event(HostExcluded("é.test", "")))
    assert entry.decode() == (
        f'{{"seq":41,"at":1784150719964,"prev":"{"0" * 64}",'
        '"event":{"type":"host.excluded","host":"é.test","reason":""}}'
    )


@pytest.mark.parametrize(
    "event",
    [
        RulesAdopted(2**53 + 1),
        RulesAdopted(1.5),
        RulesAdopted("1"),
        HostExcluded("\ud800", ""),
        HostExcluded("a", "x" * 65_500),
    ],
)
def test_an_event_that_could_not_be_read_back_is_refused(event):
    with pytest.raises(InvalidEvent):
        encode_event(event)


def test_an_unknown_type_is_too_new_while_a_broken_known_one_is_malformed():
    newer = encode_entry(7, 1, NO_PREVIOUS, b'{"type":"host.excluded.v2","x":1}')
    assert decode_envelope(newer).seq == 7
    with pytest.raises(TooOld, match=r"Entry 7 .*host\.excluded\.v2"):
        decode_entry(newer)
    with pytest.raises(InvalidEvent, match="Entry 7"):
        decode_entry(encode_entry(7, 1, NO_PREVIOUS, b'{"type":"host.excluded","x":1}'))


def test_outside_text_is_capped_and_cannot_steer_a_terminal():
    assert clean("a\x00b\ud800c\x1b[2J\u202ed\n" + "e" * 99, 12) == "a b c [2J d"
