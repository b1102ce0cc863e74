from types import SimpleNamespace

import pytest

from api.pages.recounts import MANY_ROWS, RECOUNT_MS, Recount


@pytest.mark.parametrize(
    ("rows", "shown"),
    [(MANY_ROWS - 1, [0, RECOUNT_MS - 1, RECOUNT_MS]), (MANY_ROWS, [0, 0, RECOUNT_MS])],
)
async def test_only_a_large_count_is_kept_and_for_a_minute(rows, shown):
    async def count(view):
        return view.as_of

    recount = Recount(count, lambda _: rows)
    moments = (0, RECOUNT_MS - 1, RECOUNT_MS)
    assert [await recount(SimpleNamespace(as_of=at)) for at in moments] == shown
