"""Cross-validation of a structure learner or a fixed graph."""

import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

import numpy as np
from numpy.random import Generator
lazy import pandas as pd

from bayeswatch.array_types import IntArray
from bayeswatch.data.parallel.executor import OptionalExecutor
from bayeswatch.errors import InvalidData, InvalidEvidence
from bayeswatch.formatting import TabularResult, format_number, format_percent
from bayeswatch.inference.argument_checks import create_rng, validate_integer
from bayeswatch.learning.datasets.dataset import BaseDataset, Dataset, to_name_list
from bayeswatch.learning.datasets.loading import open_source
from bayeswatch.learning.fit import fit
from bayeswatch.learning.parameters.prior_builders import validate_prior
from bayeswatch.learning.resampling.learner import LearnerFunction, ResamplingLearner, count_units, take_units
from bayeswatch.learning.resampling.losses import FoldModel, HoldoutResult
from bayeswatch.model.graph import Graph
from bayeswatch.model.network import Network

type InputSelector = Iterable[str] | Callable[[Graph, str], Iterable[str]] | None
type Holdout = Callable[[IntArray], IntArray]
"""Maps the number of sampling units in each row of a partition to the number that a fold holds out."""


@dataclass(frozen=True)
class Fold:
    """The model of one fold and its performance on the held-out cases.

    Attributes:
        graph: The graph that was learnt from the other folds.
        network: That graph, fitted to the other folds.
        cases: The total weight of the held-out cases.
        loss: Their mean negative log-likelihood.
        errors: The misclassification rate or root mean squared error of each target.
        correlations: The correlation of each continuous target with its predictions.
    """

    graph: Graph
    network: Network
    cases: float
    loss: float
    errors: Mapping[str, float]
    correlations: Mapping[str, float]


@dataclass(frozen=True, repr=False, eq=False)
class CrossValidation(TabularResult):
    """The result of `cross_validate`, over all held-out cases.

    Attributes:
        loss: The mean negative log-likelihood of a held-out case's observed values. Lower is better.
        errors: The misclassification rate of each discrete target, and the root mean squared error of each continuous
            one, among the cases in which the target is observed.
        correlations: The correlation of each continuous target with its predictions, which are posterior means.
        folds: Each fold's `graph`, `network`, `cases`, `loss`, `errors` and `correlations`.
        predictions: A pandas frame of the held-out rows, indexed by their position in the data, with the columns
            `cases`, `log_likelihood`, `v.observed`, `v.predicted`, `v=state` or `v.sd`, and `fold`. None if the data is
            a directory, whose rows stay in their partitions.
    """

    loss: float
    errors: Mapping[str, float]
    correlations: Mapping[str, float]
    folds: tuple[Fold, ...]
    predictions: pd.DataFrame | None

    @property
    def graphs(self) -> tuple[Graph, ...]:
        """The graph of each fold."""
        return tuple(fold.graph for fold in self.folds)

    def _get_header(self) -> Sequence[str]:
        return ["fold", "cases", "arcs", "loss", *(f"{target} error" for target in self.errors)]

    def _get_rows(self) -> Sequence[Sequence[object]]:
        folds = enumerate(self.folds)
        return [(index, fold.cases, len(fold.graph.arcs), fold.loss, *fold.errors.values()) for index, fold in folds]

    def _get_note(self) -> str:
        note = f"Over all cases, the loss is {format_number(self.loss)}"
        for target, error in self.errors.items():
            if (correlation := self.correlations.get(target)) is None:
                note += f"; {target} is wrong in {format_percent(error)}"
            else:
                note += f"; {target} is off by {format_number(error)}, "
                note += f"with a correlation of {format_number(correlation)}"
        return f"{note}."


def cross_validate(
    data: object,
    learner: str | LearnerFunction | Graph | None = None,
    *,
    folds: int | Iterable[object] = 10,
    targets: str | Iterable[str] | None = None,
    given: InputSelector = None,
    prior: float | None = None,
    seed: int | Generator | None = None,
    executor: OptionalExecutor = None,
    **options: Any,
) -> CrossValidation:
    """Learn and fit a network without each fold in turn, and evaluate it on that fold.

    States and bins come from the whole table, so that the losses of all folds are comparable.

    Args:
        data: A frame, the path of a file or directory, or a `Dataset`.
        learner: The name of a structure learning algorithm, a function from a pandas frame to a `Graph`, or a `Graph`,
            which is only fitted and whose columns alone are read. By default "auto".
        folds: The number of random folds, or a fold label for each row.
        targets: The variables to predict, each in turn. By default the `target` option of "naive" or "tan".
        given: The columns to predict from, or a function of a fold's graph and a target that returns them. By default
            all other columns.
        prior: The equivalent sample size, as in `fit`. With 0, a case unlike any in training has an infinite loss.
        seed: The seed or generator that assigns cases to folds. By default 0.
        executor: A `concurrent.futures` executor or a Dask client. It does not affect the result.
        **options: The options of `learn_structure`, such as `score`, `max_parents`, `require`, `forbid`, `bins` and
            `weights`. With a function or a graph as `learner`, only `bins` and the options of `Dataset.read`.

    Returns:
        The loss and the prediction errors, overall and by fold.

    Raises:
        InvalidEvidence: `learner`, `folds` or an option is invalid.
        InvalidData: The data cannot be read, lacks a named column, or has fewer cases than `folds`.
    """
    resampler = ResamplingLearner.from_arguments(open_source(data, executor), learner, options)
    names = _validate_names(options.get("target") if targets is None else targets, resampler.data)
    given = given if given is None or callable(given) else _validate_names(given, resampler.data)
    task = partial(_evaluate_fold, resampler, names, given, validate_prior(prior))
    splits = _assign_folds(resampler, folds, create_rng(0 if seed is None else seed))
    evaluated, results = zip(*resampler.run_tasks(task, splits, executor, "Cross-validating"), strict=True)
    frames = [result.predictions.assign(fold=i) for i, result in enumerate(results) if result.predictions is not None]
    predictions = pd.concat(frames).sort_index(kind="stable") if frames else None
    total: HoldoutResult = reduce(operator.add, results)
    return CrossValidation(*total.compute_losses(), evaluated, predictions)


def _validate_names(names: str | Iterable[str] | None, data: BaseDataset) -> list[str]:
    """Return the columns of `data` that `names` refers to, without duplicates."""
    return [data.names[column] for column in dict.fromkeys(map(data.get_column_index, to_name_list(names)))]


def _evaluate_fold(
    learner: ResamplingLearner, targets: list[str], selector: InputSelector, prior: float | None, split: list[Holdout]
) -> tuple[Fold, HoldoutResult]:
    data, by_case = learner.data, learner.by_case
    training = data.transform_rows(partial(_select_training_rows, by_case), split)
    graph = learner.learn_graph(training)
    # Columns that the learner omits become isolated nodes. Otherwise omitting them would lower its loss.
    nodes = dict.fromkeys([*(variable.name for variable in data.variables), *graph.nodes, *targets])
    graph = Graph(nodes, graph.arcs, fixed=graph.fixed)
    net, inputs = fit(graph, training, prior=prior, seed=0), {}
    for target in targets:
        names = graph.nodes if selector is None else selector(graph, target) if callable(selector) else selector
        inputs[target] = [name for name in _validate_names([target, *names], data) if name in nodes]
    omitted = training.column_statistics.select_columns([name for name in data.continuous if name not in nodes])
    pseudocount, overall = 1.0 if prior is None else prior, data.column_statistics.select_columns(net.continuous)
    model = FoldModel(net, inputs, omitted, overall, pseudocount / (pseudocount + training.total_weight))
    result = data.partitions.map_reduce(partial(_evaluate_partition, model, by_case, isinstance(data, Dataset)), split)
    assert result is not None
    return Fold(graph, net, result.total_weight, *result.compute_losses()), result


def _evaluate_partition(
    model: FoldModel, by_case: bool, with_predictions: bool, partition: Dataset, holdout: Holdout
) -> HoldoutResult | None:
    counts = holdout(count_units(partition, by_case))
    if (test_data := take_units(partition, by_case, counts)) is None:
        return None
    return model.evaluate_holdout(test_data, np.flatnonzero(counts) if with_predictions else None)


def _assign_folds(learner: ResamplingLearner, folds: int | Iterable[object], rng: Generator) -> list[list[Holdout]]:
    """Return the holdout functions, indexed by fold and then by partition."""
    data = learner.data
    if isinstance(folds, Iterable) and not isinstance(folds, str):
        labels = pd.factorize(pd.Series(folds if hasattr(folds, "dtype") else list(folds)), sort=True)[0]
        parts, is_valid = np.split(labels, data.partition_offsets[1:]), len(labels) == len(data) and labels.min() >= 0
        if not is_valid or len(used := data.partitions.map_reduce(_find_used_labels, parts, merge=np.union1d)) < 2:
            raise InvalidEvidence(f"folds must give each of the {len(data):,} rows one of at least two labels")
        return [[partial(_hold_out_label, part, label) for part in parts] for label in used]
    count, totals = validate_integer(folds, "folds", 2), learner.count_partition_units()
    if count > totals.sum():
        raise InvalidData(f"{count:,} folds are more than the {totals.sum():,} cases")
    seeds, offsets = rng.integers(2**63, size=len(totals)).tolist(), totals.cumsum() - totals
    # The round-robin assignment continues across partitions, so fold sizes differ by at most one unit.
    starts = ((np.arange(count)[:, None] - offsets) % count).tolist()
    return [[partial(_hold_out_random, count, *pair) for pair in zip(seeds, row, strict=True)] for row in starts]


def _select_training_rows(by_case: bool, partition: Dataset, holdout: Holdout) -> Dataset | None:
    counts = count_units(partition, by_case)
    return take_units(partition, by_case, counts - holdout(counts))


def _find_used_labels(partition: Dataset, labels: IntArray) -> IntArray:
    return np.unique(labels if partition.weights is None else labels[partition.weights > 0])


def _hold_out_label(labels: IntArray, label: int, counts: IntArray) -> IntArray:
    return np.where(labels == label, counts, 0)


def _hold_out_random(fold_count: int, seed: int, start: int, counts: IntArray) -> IntArray:
    """Shuffle and assign units, not rows, so that a row of many cases is not absent from a fold's training data."""
    rows = np.arange(len(counts)).repeat(counts)
    np.random.default_rng(seed).shuffle(rows)
    return np.bincount(rows[start::fold_count], minlength=len(counts))
