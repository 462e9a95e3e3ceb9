"""Monte Carlo tail probabilities of rows with missing values.

A row is compared with reference samples that are masked to the same missingness pattern. A frequent pattern uses all
samples. A rare pattern uses importance sampling of only as many as the row needs.
"""

import numpy as np

from bayeswatch.analysis.case_batch import CaseBatch, split_rows
from bayeswatch.array_types import BoolArray, FloatArray, IntArray
from bayeswatch.inference.batching import group_by_missing_pattern
from bayeswatch.inference.compiled_network import CompiledNetwork

# Log-likelihoods this close are tied, and a tie raises the tail probability.
_TIE_TOLERANCE = 1e-9
# A hit is a sample at least as improbable as the row. An estimate needs one hit per this many samples.
_SAMPLES_PER_HIT = 1000
_MIN_HITS = 10
# The head is the number of lowest-ranked samples that are selected at about the same rate.
_HEAD_PER_HIT = 2
_UNBOUNDED_HEAD = 1e18
_MAX_GROWTH_FACTOR = 4
_MAX_CACHED_CELLS = 2**24


class ReferenceSample:
    """Samples from a network, by ascending log-likelihood. `has_column` marks the variables with a column."""

    def __init__(
        self, network: CompiledNetwork, sampled: CaseBatch, has_column: BoolArray, rng: np.random.Generator
    ) -> None:
        sampled = sampled.with_mask(has_column[:, None])
        log_likelihoods = sampled.compute_log_likelihoods(network)
        order = np.argsort(log_likelihoods, kind="stable")
        self._network, self._rng = network, rng
        self._cases, self._scores = sampled.take_rows(order), log_likelihoods[order]
        self._by_pattern = {has_column.tobytes(): self._scores}
        self._required_hits = max(_MIN_HITS, len(log_likelihoods) // _SAMPLES_PER_HIT)
        self._is_discrete = not has_column[list(network.continuous)].any()

    def estimate_tail_probabilities(self, observed_mask: BoolArray, log_likelihoods: FloatArray) -> FloatArray:
        """Return the tail probability of each row, given its observed cells and log-likelihood."""
        count, bounds = len(self._scores), log_likelihoods + _TIE_TOLERANCE
        hits, rare_groups = np.zeros(len(log_likelihoods)), [np.zeros(0, np.int64)]
        for rows in group_by_missing_pattern(observed_mask):
            pattern = observed_mask[:, rows[:1]]
            if pattern.tobytes() in self._by_pattern or len(rows) * 4 * self._required_hits >= count:
                hits[rows] = self._get_sorted_scores(pattern).searchsorted(bounds[rows], "right")
            else:
                rare_groups.append(rows)
        rare = np.concatenate(rare_groups)
        rare = rare[log_likelihoods[rare] > -np.inf]
        hits[rare] = self._estimate_hits(observed_mask.take(rare, axis=1), bounds[rare])
        return np.where(log_likelihoods > -np.inf, (hits + 1) / (count + 1), 0.0)

    def _get_sorted_scores(self, pattern: BoolArray) -> FloatArray:
        scores = self._by_pattern.get(key := pattern.tobytes())
        if scores is None:
            scores = np.sort(self._cases.with_mask(pattern).compute_log_likelihoods(self._network))
            if len(self._by_pattern) * len(scores) < _MAX_CACHED_CELLS:
                self._by_pattern[key] = scores
        return scores

    def _estimate_hits(self, observed_mask: BoolArray, bounds: FloatArray) -> FloatArray:
        """Estimate each row's hits from growing subsamples, until there are enough or all samples are used."""
        count, required = len(self._scores), self._required_hits
        # Masking a discrete value never lowers a likelihood, so only a prefix of the samples can be hits.
        candidates = self._scores.searchsorted(bounds, "right") if self._is_discrete else np.full(len(bounds), count)
        estimates, rows = candidates / 4, np.flatnonzero(candidates)
        sizes = np.minimum(candidates[rows], required)
        while len(rows):
            is_exhaustive = sizes == candidates[rows]
            heads = np.where(is_exhaustive, _UNBOUNDED_HEAD, _HEAD_PER_HIT * estimates[rows] + required)
            mask = observed_mask.take(rows, axis=1)
            hits, estimates[rows] = self._count_hits(mask, bounds[rows], candidates[rows], heads, sizes)
            # A larger tail probability needs fewer hits.
            needed = required * (1.25 - 2.5 * estimates[rows] / count).clip(0.25, 1)
            next_sizes = np.ceil(1.3 * sizes * np.minimum(needed / (hits + 0.5), _MAX_GROWTH_FACTOR)).astype(np.int64)
            # With no hit yet, assume that the next round finds one.
            estimates[rows] += (hits == 0) * ~is_exhaustive * np.minimum(heads, candidates[rows]) / sizes
            is_pending = (hits < needed) & ~is_exhaustive
            rows, sizes = rows[is_pending], np.minimum(candidates[rows], next_sizes)[is_pending]
        return np.minimum(estimates, candidates)

    def _count_hits(
        self, observed_mask: BoolArray, bounds: FloatArray, candidates: IntArray, heads: FloatArray, sizes: IntArray
    ) -> FloatArray:
        """Return each row's hits in a subsample of `sizes`, and the implied number of hits in all samples.

        A sample that is improbable when complete tends to be so when masked. Samples are therefore selected at a rate
        of 1 / (rank + head), with importance weights.
        """
        ends, sums = np.cumsum(sizes), np.zeros((2, len(sizes)))
        offsets, steps = self._rng.random(len(sizes)) - (ends - sizes), np.log1p(candidates / heads) / sizes
        for block in split_rows(self._network, int(ends[-1])):
            trials = np.arange(*block.indices(ends[-1]))
            rows = ends.searchsorted(trials, "right")
            ranks = heads[rows] * np.expm1((trials + offsets[rows]) * steps[rows])
            cases = self._cases.take_rows(np.minimum(ranks.astype(np.int64), candidates[rows] - 1))
            scores = cases.with_mask(observed_mask.take(rows, axis=1)).compute_log_likelihoods(self._network)
            is_hit, weights = scores <= bounds[rows], (ranks + heads[rows]) * steps[rows]
            sums += [np.bincount(rows, is_hit * weight, len(sizes)) for weight in (1, weights)]
        return sums
