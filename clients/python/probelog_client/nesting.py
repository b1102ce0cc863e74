"""Refuses deeply nested JSON before a parser sees it.

Importing eth_account raises the recursion limit to 100,000, and on Python 3.11 a parser then
overflows the C stack. The limit is the host program's, so we measure the text instead.
"""

import re
from itertools import accumulate
from json import detect_encoding

MAX_DEPTH = 200


class TooDeep(ValueError):
    pass


def shallow(data: bytes | str) -> str:
    """The text that `json.loads` would read. Raises ValueError."""
    text = data if isinstance(data, str) else data.decode(detect_encoding(data), "surrogatepass")
    if text.lstrip().startswith(("[", "{")):
        outside_strings = text.replace("\\\\", "").replace('\\"', "").split('"')[::2]
        brackets = re.sub(r"[^][{}]+", "", "".join(outside_strings))
        if any(depth > MAX_DEPTH for depth in accumulate(1 if b in "[{" else -1 for b in brackets)):
            raise TooDeep(f"its JSON is nested over {MAX_DEPTH} deep")
    return text
