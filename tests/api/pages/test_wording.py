"""Every code has one sentence for the buyer and one fix for the seller, wherever it is shown."""

import ast
import re
from pathlib import Path
from typing import get_args

import pytest
from msgspec.structs import asdict

from api.pages.wording import REASONS
from ledger.events.evaluations import L2Verdict
from ledger.events.payments import BodyKind, RefusalReasonV2
from ledger.events.probes import L0NoteV2, L0ReasonV2
from probelog.commands.buying import buy
from probelog.commands.showing import show
from probelog.jobs.probe import probe_due
from projections.rules import facts
from sandbox.behaviours import paywall
from sandbox.terms import Terms
from tests.probing import seller, watching

PROJECTIONS = Path(facts.__file__).parents[1]


def nodes_of(folder):
    return [node for path in folder.rglob("*.py") for node in ast.walk(ast.parse(path.read_text()))]


def is_code(node):
    return isinstance(node, ast.Constant) and re.fullmatch(r"[a-z][a-z0-9_]+", str(node.value))


def decision_codes():
    """The first argument of each `Finding`, and the names of a quote's unseen parts."""
    nodes = nodes_of(PROJECTIONS)
    calls = [n for n in nodes if isinstance(n, ast.Call) and getattr(n.func, "id", "") == "Finding"]
    unseen = {n.value for n in nodes if is_code(n) and n.value.endswith("_unseen")}
    return {call.args[0].value for call in calls if is_code(call.args[0])} | unseen


def wallet_codes():
    """Each name that the rules put among `reasons`, raise as a flag, or give for a cap."""
    found = set()
    for node in nodes_of(PROJECTIONS / "rules" / "counterparties"):
        match node:
            case ast.keyword(arg="reasons", value=ast.Tuple(elts=items)):
                found |= {item.value for item in items if is_code(item)}
            case ast.Call(func=ast.Name(id="_capped"), args=[_, ast.Constant(value=code)]):
                found.add(code)
            case ast.Call(func=ast.Name(id="_flags"), keywords=flags):
                found |= {flag.arg for flag in flags}
    return found


CODES = {
    "decision": decision_codes,
    "wallet": wallet_codes,
    "l0": lambda: {*get_args(L0ReasonV2), *get_args(L0NoteV2), "not_probed"},
    "outcome": lambda: {*get_args(facts.Outcome), "retracted"},
    "cause": lambda: set(get_args(facts.Cause)),
    "body": lambda: set(get_args(BodyKind)),
    "refusal": lambda: set(get_args(RefusalReasonV2)),
    "l2": lambda: set(get_args(L2Verdict)),
}


@pytest.mark.parametrize(("kind", "said"), asdict(REASONS).items(), ids=list(asdict(REASONS)))
def test_each_code_has_one_sentence_and_one_fix(kind, said):
    codes = CODES[kind]()
    assert codes - said.keys() == set()
    assert 2 * len(codes) > len(said)  # or the search for them has gone blind
    for sentence in [text for one in said.values() for text in (one.meaning, one.fix)]:
        assert re.fullmatch(r"[A-Z].+\.", sentence), sentence
        assert ". " not in sentence, sentence


async def test_the_commands_print_the_sentence_and_the_fix(tmp_path, clock, capsys):
    terms = Terms("https://seller.test/a", amount="$0.01")
    async with watching(tmp_path, clock, seller(terms.url, paywall(terms))) as watched:
        await probe_due(watched.deployment)
    await show(terms.url, data=tmp_path)
    printed = capsys.readouterr().out
    assert "price is written in dollars" in printed
    assert "Give it in the token's smallest unit" in printed
    assert REASONS.decision["no_recent_l0_pass"].text in printed
    await buy(terms.url, dry_run=True, data=tmp_path)
    assert REASONS.refusal["no_challenge"].text in capsys.readouterr().out
