"""Scoring all added discrete parents in one batch equals scoring each family separately."""

import numpy as np
import pandas as pd
import pytest

import bayeswatch as bw
from bayeswatch.learning.scores.base import toggle_parent


@pytest.mark.parametrize("score", [bw.scores.Penalised(), bw.scores.BGe(3)])
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("rows", [40, 5000])
def test_batched_discrete_parents_equal_single_scores(rows, weighted, score):
    rng, sizes = np.random.default_rng(0), (2, 3, 16, 2, 4)
    frame = pd.DataFrame(
        {f"d{index}": pd.Categorical(rng.integers(size, size=rows)) for index, size in enumerate(sizes)}
    )
    noise, step = rng.normal(size=(27, rows)), frame["d1"].cat.codes * 0.7
    frame = frame.assign(step=step, offset=1e6 + noise[0], y=noise[0] + step + noise[1])
    frame = frame.assign(**{f"z{index}": noise[index] for index in range(2, 27)})
    data = bw.Dataset.read(frame, weights=rng.choice([0, 0.5, 1, 3], rows) if weighted else None)
    batched, single = score.on(data), score.on(data)
    families = [(7, ()), (7, (6,)), (7, (5, 6)), (5, (7,)), (6, (0, 7)), (7, (1, 2, 6, 8))]
    # The first rounds compute blocks from the rows, and the last ones use the full matrices.
    for child, parents in families * 16:
        for others in ([0, 1, 2, 3, 4], [1, 3, 4]):
            expected = [single.family(child, toggle_parent(parents, other)) for other in others]
            np.testing.assert_allclose(batched.toggled(child, parents, np.array(others)), expected, rtol=1e-7)
