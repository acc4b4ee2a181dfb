"""Trying a policy out before it serves."""

import pytest

from browser import Browser
from harness import KVROUTE, run, wait_until

ONLY_SLOW = {"name": "require", "config": {"label": "tier", "value": "slow"}}


def tiers(worker):
    return [{"id": tier, "url": worker.url, "labels": {"tier": tier}} for tier in ("fast", "slow")]


def shadow(router):
    return router.control("/v1/pools").json["pools"][0]["shadow"]


def used(router, count):
    return {router.chat(str(n)).headers["x-kvroute-worker"] for n in range(count)}


@pytest.mark.threads
def test_a_shadow_comes_changes_and_goes_by_reloads_and_is_never_obeyed(serve, worker):
    config = {"workers": tiers(worker), "strategy": "round_robin", "plugins": {"slow_s": 10}}
    router = serve(**config)
    assert used(router, 2) == {"fast", "slow"} and shadow(router) is None

    router.reload(**config, shadow={"with": [ONLY_SLOW], "sample": 1})
    assert used(router, 10) == {"fast", "slow"}
    seen = shadow(router)
    assert (seen["strategy"]["name"], seen["asked"], seen["agreement"]) == ("round_robin", 10, 0.5)
    assert seen["decision_ms"]["count"] == seen["predicted_reply_ms"]["serving"]["count"] == 10
    router.reload(**config, shadow={"with": [ONLY_SLOW], "sample": 1})
    assert shadow(router) | {"strategy": None} == seen | {"strategy": None}  # Its busy_ms may still grow.
    assert router.control("/v1/pools").json["pools"][0]["requests"] == 12

    nowhere = {"name": "require", "config": {"label": "tier", "value": "none"}}
    router.reload(**config, shadow="random", pools=[{"name": "default", "shadow": {"with": [nowhere]}}])
    assert used(router, 20) == {"fast", "slow"}
    assert [shadow(router)[key] for key in ("asked", "agreement", "would_refuse")] == [3, 0, 3]
    assert router.reload(**config, shadow="crashes").status == 422 and shadow(router)["asked"] == 3
    assert router.reload(**config).status == 200 and shadow(router) is None


@pytest.mark.unsanitized
def test_the_dashboard_shows_a_faulty_shadow_which_harms_no_request(serve, start, worker, tmp_path):
    (tmp_path / "mine.lua").write_text("function filter()\n  error('<b>no</b>')\nend")
    router = serve(workers=tiers(worker), strategy="round_robin", plugin_dirs=[str(tmp_path)], plugins={"slow_s": 10},
                   shadow={"with": ["mine"], "sample": 1})
    assert used(router, 15) == {"fast", "slow"} and shadow(router)["asked"] == 10
    assert router.logs("shadow stage mine of pool default: mine.lua:2") and "refused" not in router.log
    assert router.pool_metric("plugin_quarantined") == 0
    browser = start(Browser())
    browser.open(router)
    wait_until(lambda: "10 faults; the last: mine.lua:2: <b>no</b>" in browser.text("#shadows"), pause_s=0.1)


@pytest.mark.parametrize("config, words", [
    ("shadow: {sample: 2}", "shadow.sample"), ("shadow: {smaple: 1}", "sample"), ("shadow: rnadom", "random"),
    ("tenants: {overrides: {a: {}}}\npools: [{name: p, shadow: {with: [{name: reserve, config: {tenants: [b]}}]}}]",
     "pools[0].shadow.with[0].config.tenants")])
def test_a_wrong_shadow_is_named(config, words):
    done = run(KVROUTE, "config", "check", "-", stdin=config)
    assert done.returncode == 2 and words in done.stderr
