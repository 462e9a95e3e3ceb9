"""A network's losses on held-out cases, as statistics that add up over partitions and folds."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
lazy import pandas as pd

from bayeswatch.array_types import BoolArray, FloatArray, IntArray
from bayeswatch.inference.predict import log_likelihood, predict
from bayeswatch.learning.datasets.column_statistics import ColumnStatistics
from bayeswatch.learning.datasets.dataset import Dataset
from bayeswatch.learning.parameters.priors import with_cpds
from bayeswatch.learning.statistics.group_moments import compute_group_moments
from bayeswatch.model.distributions.least_squares import find_exact_fits
from bayeswatch.model.moments import Moments
from bayeswatch.model.network import Network


@dataclass(frozen=True)
class HoldoutResult:
    total_weight: float
    log_likelihood: float
    targets: Mapping[str, Moments]
    """The moments of a discrete target's 0-1 loss, or of a continuous target's value and prediction."""
    predictions: pd.DataFrame | None = None

    def __add__(self, other: HoldoutResult) -> HoldoutResult:
        targets = {name: moments + other.targets[name] for name, moments in self.targets.items()}
        totals = self.total_weight + other.total_weight, self.log_likelihood + other.log_likelihood
        return HoldoutResult(*totals, targets)

    def compute_losses(self) -> tuple[float, dict[str, float], dict[str, float]]:
        """Return the `loss`, `errors` and `correlations` of a `CrossValidation`."""
        errors, correlations = {}, {}
        for name, moments in self.targets.items():
            if moments.means.size == 1:
                errors[name] = moments.means.item() if moments.weights.item() else math.nan
                continue
            with np.errstate(all="ignore"):
                errors[name] = np.sqrt(moments.compute_rss(np.zeros(1), np.ones((1, 1))) / moments.weights).item()
                correlations[name] = float(moments.scatter[0, 0, 1] / np.sqrt(moments.scatter[0].diagonal()).prod())
        return -self.log_likelihood / self.total_weight, errors, correlations


@dataclass(frozen=True)
class FoldModel:
    """The model that was learnt from one fold's training data."""

    net: Network
    inputs: Mapping[str, Sequence[str]]
    """The columns from which each target is predicted."""
    omitted: ColumnStatistics
    """The continuous columns outside the network, of which there may be thousands. Each is an independent normal."""
    overall: ColumnStatistics
    """The network's continuous columns over the whole table."""
    outlier_probability: float
    """The probability that a case differs from a value that was constant in training."""

    def evaluate_holdout(self, holdout: Dataset, row_indices: IntArray | None) -> HoldoutResult:
        """Return the losses on `holdout`. Given its `row_indices` in the data, include a frame of predictions."""
        net, frame, targets = self.net, holdout.select(self.net.variables).to_frame(), {}
        log_likelihoods = self._compute_log_likelihoods(frame) + self._compute_omitted_log_likelihoods(holdout)
        columns: dict[str, Any] = {"cases": holdout.weights, "log_likelihood": log_likelihoods}
        for target, input_names in self.inputs.items():
            posteriors, observed = predict(net, frame[list(input_names)], target, impossible="empty"), frame[target]
            if net.states(target):
                best = np.where(posteriors.isna().any(axis=1), -1, posteriors.to_numpy().argmax(axis=1))
                predicted = pd.Categorical.from_codes(best, observed.cat.categories)
                outcomes = np.where(observed.isna(), np.nan, observed.cat.codes != best)[None]
            else:
                predicted = posteriors.pop(f"{target}.mean")
                outcomes = np.array([observed, predicted], np.float64)
            groups, indices = np.where(np.isnan(outcomes).any(axis=0), -1, 0), np.arange(len(outcomes))
            targets[target], _ = compute_group_moments(outcomes, indices, holdout.row_weights, groups, 1)
            columns |= {f"{target}.observed": observed, f"{target}.predicted": predicted, **dict(posteriors.items())}
        predictions = None if row_indices is None else pd.DataFrame(columns).set_axis(row_indices)
        total = holdout.total_weight * float(np.average(log_likelihoods, weights=holdout.weights))
        return HoldoutResult(holdout.total_weight, total, targets, predictions)

    def _compute_log_likelihoods(self, frame: pd.DataFrame) -> FloatArray:
        """Return log-likelihoods, with the column's variance for a case that differs from a training constant."""
        log_likelihoods, widened, is_regularised = log_likelihood(self.net, frame), {}, False
        for name, sd in zip(self.overall.names, np.sqrt(self.overall.variances), strict=True):
            if (gaussian := self.net.node(name).gaussian) is not None and gaussian.moments is not None:
                is_constant = _find_constants(gaussian.moments).reshape(gaussian.sds.shape) | (gaussian.sds == 0)
                widened[name] = replace(gaussian, sds=np.where(is_constant, np.maximum(gaussian.sds, sd), gaussian.sds))
                is_regularised |= bool((is_constant & (gaussian.sds > 0)).any())
        if self.outlier_probability and (rows := (log_likelihoods == -np.inf) | is_regularised).any():
            fallback = math.log(self.outlier_probability) + log_likelihood(with_cpds(self.net, widened), frame[rows])
            log_likelihoods[rows] = np.maximum(log_likelihoods[rows], fallback)
        return log_likelihoods

    def _compute_omitted_log_likelihoods(self, holdout: Dataset) -> FloatArray:
        varies = self.omitted.variances > 0
        means, variances = self.omitted.moments.means[varies], self.omitted.variances[varies, None]
        values = holdout.select(self.omitted.get_names(varies)).numbers
        return np.asarray(np.nansum(-(np.log(2 * np.pi * variances) + (values - means) ** 2 / variances) / 2, axis=0))


def _find_constants(moments: Moments) -> BoolArray:
    """Return whether the variable is constant in each configuration, over more cases than regression parameters."""
    return np.asarray(find_exact_fits(moments.select_columns([-1])) & (moments.weights >= moments.means.shape[1] + 1))
