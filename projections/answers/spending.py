"""What we have spent, and what is still open."""

from projections.folds.spending import KEY, SPENDING, Spending
from projections.store.view import View


async def read_spending(view: View) -> Spending:
    return await view.get(SPENDING, KEY) or Spending()
