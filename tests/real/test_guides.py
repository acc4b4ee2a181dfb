"""The guides' commands, with what each guide says that they show."""

import json
import re

import pytest

from pages import follow


@pytest.fixture
def followed(either, tmp_path):
    return lambda guide: follow(f"guides/{guide}.md", tmp_path, [each.port for each in either[:2]])


def test_in_front_of_vllm(followed):
    output = followed("vllm")
    first, second = re.findall(r"x-kvroute-worker: (\S+)", output)
    record, _ = json.JSONDecoder().raw_decode(output[output.index('{"id":"second"'):])
    assert first == second and record["cached_tokens"] > 0.9 * record["prompt_tokens"]


@pytest.mark.slow
def test_serving_coding_agents(followed, tmp_path, either):
    output = followed("agents")
    for settings in ("claude.env", "codex.toml", "opencode.json"):
        assert str(either[0].cache_tokens - 16) in (tmp_path / settings).read_text()
    for words in ('"type":"message"', '"object":"response"', "kvroute_working_set_ratio{", "You need"):
        assert words in output


def test_sharing_a_fleet_among_teams(followed):
    output = followed("teams")
    assert re.findall(r"(\d{3})\n", output) == ["401", "200", "403", "200", "429"]
    assert '"tenant":"batch"' in output and '"tenant":"search"' in output and '"ok":true,"needs_restart":[]' in output
