"""Run with -s for the predicted and the live times."""

import os

import pytest

from calibration import predicted_and_live

pytestmark = pytest.mark.slow

SCALE = int(os.environ.get("KVROUTE_CALIBRATION_SCALE", 1))  # Makes the run longer.


def test_a_calibrated_simulator_predicts_the_hit_rate(large, tmp_path):
    large.post("/reset_prefix_cache")
    predicted, live, profile, advice = predicted_and_live(large.url, tmp_path, 8 * SCALE, 50 * SCALE, 6, 512)
    assert profile["cache_tokens"] == pytest.approx(large.cache_tokens, rel=0.01)
    assert "--kv-events-config" in advice and "--enable-prompt-tokens-details" not in advice
    assert predicted["hit_rate"] == pytest.approx(live["hit_rate"], abs=0.05)
