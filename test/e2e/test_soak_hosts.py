"""A few seconds of scripts/soak."""

import soaking


def test_the_gateway_outlasts_churn_reloads_and_flaps(lab):
    figures = soaking.soak(seconds=2, rate=4000)
    soaking.judge(figures, growth=1.05)  # the tables are still filling
    assert figures["flows"]["created"] > 100 and figures["totals"]["sent"] > 4000
