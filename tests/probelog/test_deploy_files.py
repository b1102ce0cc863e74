"""The files in deploy/ name only what the product has."""

import re
import shlex
import tomllib
from pathlib import Path

import yaml

from probelog.cli import build_app
from tests.api.clients import api_client

ROOT = Path(__file__).parents[2]
DEPLOY = ROOT / "deploy"


async def test_the_service_gives_every_series_that_an_alert_names(deployment):
    async with api_client(deployment) as client:
        served = (await client.get("/metrics")).text
    [group] = yaml.safe_load((DEPLOY / "alerts.yaml").read_text())["groups"]
    rules = " ".join(rule["expr"] for rule in group["rules"])
    jobs = "|".join(re.findall(r'name=~?"([^"]+)"', rules)).split("|")
    assert set(re.findall(r"probelog_\w+", rules)) <= set(re.findall(r"(?m)^\w+", served))
    assert set(jobs) <= set(re.findall(r'probelog_job_overdue\{name="(\w+)"', served))


def test_each_start_command_parses():
    unit = re.search(r"ExecStart=\S+ (.*)", (DEPLOY / "probelog.service").read_text())[1]
    image = re.search(r"(?m)^CMD (.*)", (DEPLOY / "Containerfile").read_text())[1]
    compose = yaml.safe_load((DEPLOY / "compose.yaml").read_text())["services"]["probelog"]
    for arguments in (shlex.split(unit), yaml.safe_load(image), compose["command"]):
        assert build_app().parse_args(arguments, exit_on_error=False)[0].__name__ == "serve"


def test_the_image_is_given_every_package():
    build = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["hatch"]["build"]
    allowed = (ROOT / ".dockerignore").read_text().splitlines()
    assert {f"!{name}" for name in build["targets"]["wheel"]["packages"]} <= set(allowed)
