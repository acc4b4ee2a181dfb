"""The manual's links, and the guide that needs no vLLM. tests/real follows the other guides."""

import re

import pytest

from connector_mocks import Engine, Wire
from harness import ROOT
from pages import follow

pytestmark = pytest.mark.unsanitized


def anchors(page):
    return {re.sub(r"[^\w\- ]", "", title).lower().replace(" ", "-")
            for title in re.findall(r"^#+ (.*)", page.read_text(), re.M)}


def test_every_link_leads_somewhere():
    links = [(page, path, anchor) for page in [ROOT / "README.md", *(ROOT / "docs").rglob("*.md")]
             for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text())]
    broken = [f"{page.name}: {path}#{anchor}" for page, path, anchor in links
              if not (target := page.parent / path if path else page).exists()
              or (anchor and anchor not in anchors(target))]
    assert len(links) > 100 and broken == []


def test_the_guide_to_splits(start, tmp_path):
    wire = Wire()
    ports = [int(start(Engine(wire, "nixl", role)).url.rsplit(":", 1)[1]) for role in ("prefill", "decode")]
    output = follow("guides/prefill-decode.md", tmp_path, ports)
    assert output.startswith("You need") and len(wire.transfers) == 1
    assert sorted(re.findall(r"x-kvroute-\S+: \w+", output)) == [
        "x-kvroute-prefill-worker: prefiller", "x-kvroute-worker: decoder", "x-kvroute-worker: decoder"]
