"""The benchmarks' generated logs are what the docs say they are."""

import numpy as np
import pytest

pl = pytest.importorskip("polars")

from bench import events, lists  # noqa: E402


def test_users_mostly_keep_to_one_of_twelve_tastes():
    log = lists.taste_log(np.random.default_rng(0))
    own = (log["user"] % 12 == log["item"] % 12).mean()
    assert own == pytest.approx(0.8 + 0.2 / 12, abs=0.01)


def test_five_hubs_have_their_share_and_every_node_has_an_event():
    log = lists.hub_log(np.random.default_rng(0))
    assert (log.height, log["src"].n_unique()) == (1_000_000, 100_000)
    assert (log["dst"] < 5).mean() == pytest.approx(0.15, abs=0.005)


def test_a_failed_command_is_not_timed(tmp_path):
    with pytest.raises(RuntimeError, match="holds no finished run"):
        events.run_sild("predict", tmp_path)
