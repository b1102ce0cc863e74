"""The table of fields is whole, names real checks, and is what the manual prints."""

import pkgutil
from contextlib import closing
from pathlib import Path

import pytest
from msgspec import inspect

from ledger.events import EVENT_TYPES
from probelog.audit.context import Context
from probelog.audit.derived import watching
from probelog.audit.fields import FIELDS, as_markdown
from probelog.audit.replaying import Watch
from probelog.audit.report import Check
from probelog.audit.store import Store

PAGE = Path(__file__).parents[3] / "docs/auditors/fields.md"
FAMILIES = {
    name: [kind for kind in EVENT_TYPES.values() if issubclass(kind, first)]
    for name, first in EVENT_TYPES.items()
    if name.count(".") == 1
}


def paths(shape, named, prefix=""):
    """Each field whole, or by its parts where a row names one of those."""
    for field in shape.fields:
        path = prefix + field.name
        if any(name.startswith(f"{path}.") for name in named):
            options = getattr(field.type, "types", [field.type])
            [inner] = [one for one in options if isinstance(one, inspect.StructType)]
            yield from paths(inner, named, f"{path}.")
        else:
            yield path


@pytest.mark.parametrize("name", {**FAMILIES, **FIELDS})
def test_every_field_is_in_exactly_one_row(name):
    named = " ".join(FIELDS.get(name, ())).split()
    fields = {path for kind in FAMILIES[name] for path in paths(inspect.type_info(kind), named)}
    assert sorted(named) == sorted(fields), "Say in probelog/audit/fields.py what each rests on."


def test_each_row_names_a_check_that_the_audit_gives_its_event():
    with closing(Store()) as store:
        watches = watching(Context("origin", store, Check(number=6, name="replay"))).watches
    seen_by = {type(watch): watch for watch in watches}
    for name, rows in FIELDS.items():
        for basis in rows.values():
            assert bool(basis.check) == bool(basis.how), name
            assert basis.check or basis.kind == "word", name
            check = basis.check and pkgutil.resolve_name(f"probelog.audit.{basis.check}")
            if isinstance(check, type) and issubclass(check, Watch) and check.alert is Watch.alert:
                assert issubclass(EVENT_TYPES[name], seen_by[check].events), name


def test_the_manual_prints_the_table():
    how = "End the page with what `python -m probelog.audit.fields` prints."
    assert PAGE.read_text("utf-8").endswith(f"\n\n{as_markdown()}\n"), how
