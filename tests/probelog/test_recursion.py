import subprocess
import sys

import pytest

NESTED = """
import json, msgspec
from concurrent.futures import ThreadPoolExecutor

def refuses(parse, text):
    try:
        parse(text * 250_000)
    except RecursionError:
        return True

for parse in (json.loads, msgspec.json.decode):
    for text in (b"[", b'{"a":'):
        assert refuses(parse, text) and ThreadPoolExecutor().submit(refuses, parse, text).result()
"""


@pytest.mark.parametrize("imports", ["probelog, eth_account", "eth_account, probelog"])
def test_nested_json_crashes_no_process_that_can_sign(imports):
    assert subprocess.run([sys.executable, "-c", f"import {imports}{NESTED}"]).returncode == 0
