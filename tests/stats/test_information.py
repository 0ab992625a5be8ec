import numpy as np
import pytest
from scipy.stats import rankdata

from foxrl.stats.information import ranks_within


@pytest.mark.parametrize("count", [0, 1, 500])
def test_ranks_are_those_of_each_group_alone(count):
    generator = np.random.default_rng(0)
    groups, values = 2 * generator.geometric(0.05, count), generator.choice([-1, 0.0, -0.0, 2, 3, np.nan], count)
    ranks = ranks_within(groups, values)
    assert ranks.shape == values.shape
    for group in set(groups):
        np.testing.assert_array_equal(ranks[groups == group], rankdata(values[groups == group], nan_policy="omit"))
