"""Installs Probelog with plain pip, as its users would, and uses it far from the checkout."""

import json
import os
import re
import subprocess
import sys
import venv
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx

CHECKOUT = Path(__file__).resolve().parent.parent
LISTING = {"resource": "https://seller.test/weather", "accepts": []}
STEP_TIMEOUT_S = 600


class Installation:
    def __init__(self, folder, requirement):
        print(f"Installing {requirement}", flush=True)
        venv.create(folder, symlinks=True)
        python = ["--python", folder / "bin/python"]
        pip = [sys.executable, "-m", "pip", *python, "install", "--quiet", "--no-compile"]
        subprocess.run([*pip, requirement], check=True, cwd=folder)
        self.folder, self.command = folder, folder / "bin/probelog"
        env = {name: value for name, value in os.environ.items() if "PROBELOG" not in name}
        env |= {"PYTHONPATH": str(CHECKOUT / "tests/offline"), "TMPDIR": str(folder)}
        self.place = {"cwd": folder, "env": env}

    def run(self, *arguments, exits=0):
        command = [self.command, *arguments, "--json"]
        done = subprocess.run(
            command, capture_output=True, text=True, timeout=STEP_TIMEOUT_S, **self.place
        )
        assert done.returncode == exits, f"{arguments}: {done.stdout}{done.stderr}"
        assert "Traceback" not in done.stderr, done.stderr
        return json.loads(done.stdout)

    def check_the_main_path(self):
        key = self.run("init", "--origin", "installed.test/log", "--offline")["vkey"]
        (self.folder / "catalog.json").write_text(json.dumps([LISTING]))
        assert self.run("catalog", "sync", "catalog.json")["listed"] == 1
        size = self.run("export", "copy")["size"]
        assert self.run("audit", "copy", "--key", key)["size"] == size
        serve = [self.command, "serve", "--no-jobs", "--port", "0", "--json"]
        with subprocess.Popen(serve, stdout=subprocess.PIPE, **self.place) as service:
            try:
                check_the_site(json.loads(service.stdout.readline())["url"])
            finally:
                service.terminate()
        assert service.returncode == 0


def check_the_site(url):
    with httpx.Client(base_url=url, trust_env=False, timeout=60) as site:
        assert LISTING["resource"] in site.get("/api/v1/endpoints").text
        page = site.get("/").raise_for_status().text
        files = re.findall(r'<(?:link|script)\b[^>]*\b(?:href|src)="(/[^"]+)"', page)
        assert any(".css" in path for path in files), "the front page names no style sheet"
        for path in files:
            site.get(path).raise_for_status()


def main():
    with TemporaryDirectory(prefix="probelog-install-") as temporary:
        folder = Path(temporary)
        # By way of the source distribution, so that a file missing from either shows.
        build = [sys.executable, "-m", "build", "--no-isolation", "--outdir", folder, CHECKOUT]
        subprocess.run(build, check=True, stdout=subprocess.DEVNULL)
        plain = Installation(folder / "wheel", str(next(folder.glob("*.whl"))))
        plain.check_the_main_path()
        assert "needs the sandbox extra" in plain.run("demo", exits=2)["reason"]

        url = CHECKOUT.as_uri().replace("//", "//localhost", 1)  # Debian's pip demands a host
        whole = Installation(folder / "git", f"probelog[sandbox] @ git+{url}")
        whole.check_the_main_path()
        assert whole.run("demo", "--days", "1", "--no-serve")["settled"] > 0
    print("The command works from a wheel and from a git URL.")


if __name__ == "__main__":
    main()
