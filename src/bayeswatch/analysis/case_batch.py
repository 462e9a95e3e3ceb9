"""Batches of encoded cases, which analyses select from, mask and score."""

from typing import NamedTuple, Self

import numpy as np

from bayeswatch.array_types import BoolArray, CodeArray, FloatArray, IntArray
from bayeswatch.engine.factor_tables import UNOBSERVED
from bayeswatch.inference.compiled_network import CompiledNetwork
from bayeswatch.inference.conditional_gaussian.batch_query import compute_row_posteriors
from bayeswatch.inference.evidence import EncodedEvidence

_BLOCK_CELLS = 2**22


class CaseBatch(NamedTuple):
    """Arrays shaped (variables, cases). `continuous_values` is empty if no variable is continuous."""

    codes: CodeArray
    continuous_values: FloatArray

    @staticmethod
    def can_represent(encoded: EncodedEvidence) -> bool:
        """Return whether `encoded` has no soft evidence, intervals or decisions, which a batch cannot hold."""
        return not (len(encoded.likelihoods) or encoded.intervals or encoded.network.decisions)

    @classmethod
    def from_evidence(cls, encoded: EncodedEvidence, count: int) -> Self:
        """Return `count` copies of one case."""
        codes = encoded.codes[: len(encoded.network.names)].repeat(count, axis=1)
        codes[encoded.network.is_continuous] = UNOBSERVED
        return cls(codes, encoded.continuous_values.repeat(count, axis=1))

    def take_rows(self, rows: IntArray) -> Self:
        return type(self)(self.codes.take(rows, axis=1), self.continuous_values.take(rows, axis=1))

    def compute_observed_mask(self, network: CompiledNetwork) -> BoolArray:
        mask = self.codes >= 0
        mask[list(network.continuous)] = ~np.isnan(self.continuous_values[list(network.continuous)])
        return mask

    def with_mask(self, mask: BoolArray) -> Self:
        """Return a copy in which the values outside `mask` are missing."""
        values = self.continuous_values
        values = np.where(mask, values, np.nan) if len(values) else values
        # UNOBSERVED has every bit set. Unlike np.where, this is branchless and preserves the dtype.
        return type(self)(self.codes | (mask.view(np.int8) - 1), values)

    def compute_log_likelihoods(self, network: CompiledNetwork) -> FloatArray:
        return compute_row_posteriors(network, *self, [])[1]


def split_rows(network: CompiledNetwork, count: int) -> list[slice]:
    """Split `count` rows into slices that are small enough to hold in memory."""
    size = max(1, _BLOCK_CELLS // len(network.names))
    return [slice(start, start + size) for start in range(0, count, size)]
