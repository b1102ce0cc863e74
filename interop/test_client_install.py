"""The client, installed as its users install it. This needs the package index, so it is slow."""

import subprocess
import sys

import pytest

from interop.conftest import outside

IMPORT_LIMIT_S = 0.3
TIMED_IMPORT = """
import time
began = time.process_time()
import probelog_client
print(time.process_time() - began)
"""
OWN_FILES = "from importlib.metadata import files; print(*files('probelog-client'))"
REQUIRED = "from importlib.metadata import requires; print(*requires('probelog-client'), sep='\\n')"


@pytest.mark.timeout(900)  # an index can be slow
def test_the_client_installs_alone_imports_quickly_and_brings_one_package(install, tmp_path):
    env, programs = outside(), install()

    def run(program, *arguments, **more):
        command = [programs / program, *arguments]
        return subprocess.run(command, env=env | more, cwd=tmp_path, text=True, capture_output=True)

    files = run("python", "-c", OWN_FILES).stdout.split()
    tops = {path.split("/")[0] for path in files if not path.endswith("bin/probelog-mcp")}
    assert {top for top in tops if not top.endswith(".dist-info")} == {"probelog_client"}
    assert "probelog_client/py.typed" in files
    always = [r for r in run("python", "-c", REQUIRED).stdout.splitlines() if "extra ==" not in r]
    assert [r.replace("<", ">").split(">")[0] for r in always] == ["httpx", "msgspec", "pynacl"]

    seconds = min(float(run("python", "-c", TIMED_IMPORT).stdout) for _ in range(5))
    print(f"import probelog_client: {seconds:.3f} s of CPU, Python {sys.version.split()[0]}")
    assert seconds < IMPORT_LIMIT_S

    bare = run("probelog-mcp", PROBELOG_URL="http://127.0.0.1:1")
    assert bare.stderr == "Install probelog-client again with its [mcp] extra.\n"
