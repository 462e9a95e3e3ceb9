"""A directory that is read in partitions gives the same results as its rows in one frame."""

import gc
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from directory_data import MIXED_NETWORK, assert_networks_close, sample_cases, write_directory

import bayeswatch as bw
from bayeswatch.data.parallel.local_store import LocalStore
from bayeswatch.learning.datasets import dataset
from bayeswatch.learning.datasets.loading import load_dataset, open_source
from bayeswatch.learning.structural_em import impute_dataset

COMPLETE, INCOMPLETE = sample_cases(), sample_cases(missing_fraction=0.1)


@pytest.fixture(autouse=True)
def _small_partitions(monkeypatch):
    monkeypatch.setattr(bw.limits, "PARTITION_CELLS", 1000)


@pytest.mark.parametrize("kind", ["parquet", "csv"])
@pytest.mark.parametrize(
    "data", [COMPLETE, INCOMPLETE, INCOMPLETE.sort_values(["k", "g"])], ids=["complete", "incomplete", "sorted"]
)
def test_fit_and_predict(tmp_path, data, kind):
    directory = write_directory(tmp_path, data, kind)
    assert len(load_dataset(open_source(directory, None)).partitions) == 4
    assert_networks_close(bw.fit(MIXED_NETWORK.graph, directory), bw.fit(MIXED_NETWORK.graph, data))
    assert_networks_close(
        bw.update(MIXED_NETWORK, directory, expert_weight=5), bw.update(MIXED_NETWORK, data, expert_weight=5)
    )
    expected = bw.predict(MIXED_NETWORK, data.reset_index(drop=True), ["g", "z"])
    with ThreadPoolExecutor(2) as pool:
        for executor in (None, pool):
            pd.testing.assert_frame_equal(bw.predict(MIXED_NETWORK, directory, ["g", "z"], executor=executor), expected)


@pytest.mark.parametrize(
    "options",
    [
        {"weights": "n"},
        {"weights": np.arange(1200) // 400 / 2},
        {"bins": 3},
        {"bins": {"z": ("interval", 3), "x": [-np.inf, 0, np.inf], "y": 2}},
        {"latent": {"g": 2}, "restarts": 1, "seed": 0, "max_iterations": 5, "tolerance": 0},
    ],
)
def test_options_of_fit(tmp_path, options):
    data = INCOMPLETE.assign(n=np.arange(1200) // 400)
    assert_networks_close(
        bw.fit(MIXED_NETWORK.graph, write_directory(tmp_path, data), **options),
        bw.fit(MIXED_NETWORK.graph, data, **options),
    )


@pytest.mark.parametrize("summary_cells", [2**24, 0])
@pytest.mark.parametrize(
    ("data", "options"),
    [
        *((COMPLETE, {"algorithm": name}) for name in ("auto", "tabu", "pc", "mmhc", "chow-liu")),
        (COMPLETE.assign(x=COMPLETE.x + 1e9, y=COMPLETE.y * 1e-6, c=1.5, twice=COMPLETE.z * 2), {"algorithm": "hc"}),
        (COMPLETE, {"score": "bge", "algorithm": "hc"}),
        (COMPLETE, {"score": bw.scores.HeldOut(COMPLETE[:300]), "algorithm": "hc"}),
        (COMPLETE, {"bins": 3, "score": "bdeu"}),
        (COMPLETE, {"bins": 3, "algorithm": "pc"}),
        (COMPLETE[["x", "y", "z"]], {"algorithm": "hiton"}),
        (INCOMPLETE, {"algorithm": "pc"}),
        (
            COMPLETE.mask(INCOMPLETE[["g", "h", "k"]].isna().reindex(columns=COMPLETE.columns, fill_value=False)),
            {"algorithm": "pc"},
        ),
        (COMPLETE, {"score": lambda data, child, parents: (data.numbers[0, 0] != 0) * (1 - abs(len(parents) - 1))}),
    ],
)
def test_searches_find_the_same_graph(tmp_path, monkeypatch, data, options, summary_cells):
    monkeypatch.setattr(bw.limits, "MAX_SUMMARY_CELLS", summary_cells)
    assert bw.learn_structure(write_directory(tmp_path, data), **options) == bw.learn_structure(data, **options)


@pytest.mark.parametrize("summary_cells", [2**24, 0])
def test_scores_have_the_same_values(tmp_path, monkeypatch, summary_cells):
    monkeypatch.setattr(bw.limits, "MAX_SUMMARY_CELLS", summary_cells)
    data = COMPLETE.assign(n=np.arange(1200) % 3 / 2, many=[f"s{index % 70}" for index in range(1200)])
    partitioned, in_memory = (
        load_dataset(open_source(write_directory(tmp_path, data), None), weights="n"),
        bw.Dataset.read(data, weights="n"),
    )
    partitioned_scorer, in_memory_scorer = (bw.scores.Penalised().on(source) for source in (partitioned, in_memory))
    for child, parents, others in [(0, (), 4), (1, (0, 3), 4), (6, (0, 2, 5), 7), (4, (1, 2, 3), 7)]:
        np.testing.assert_allclose(
            *(source.toggled(child, parents, np.arange(others)) for source in (partitioned_scorer, in_memory_scorer)),
            1e-11,
        )


@pytest.mark.parametrize("mode", ["summary", "per family", "sample first", "spilled"])
def test_structural_em_finds_the_graph(tmp_path, monkeypatch, mode):
    monkeypatch.setattr(bw.limits, "MAX_SUMMARY_CELLS", 0 if mode in ("per family", "spilled") else 2**24)
    monkeypatch.setattr(bw.limits, "RESIDENT_BYTES", 0 if mode == "spilled" else 2**30)
    monkeypatch.setattr(dataset, "SAMPLE_ROWS", 60 if mode == "sample first" else 50_000)
    net = bw.learn(write_directory(tmp_path, INCOMPLETE), "hc", tiers=["g", "h", "k", "x", "y", "z"])
    assert_networks_close(net, bw.fit(net.graph, INCOMPLETE), 1e-3)
    assert set(net.graph.arcs) == set(MIXED_NETWORK.graph.arcs)


def test_restarts_on_a_sample_end_at_the_optimum_of_all_rows(tmp_path, monkeypatch):
    data = pd.DataFrame({"x": np.random.default_rng(0).normal(np.repeat([0, 5, 10], 400))})
    graph, options = bw.Graph.parse("[kind][x|kind]"), {"latent": {"kind": 3}, "seed": 0, "restarts": 2}
    expected = bw.fit(graph, data, **options).convergence.log_likelihood
    monkeypatch.setattr(dataset, "SAMPLE_ROWS", 100)
    assert bw.fit(graph, write_directory(tmp_path, data), **options).convergence.log_likelihood == pytest.approx(
        expected
    )


def test_imputed_rows_are_not_kept_in_memory(monkeypatch):
    monkeypatch.setattr(bw.limits, "PARTITION_CELLS", 30_000)
    monkeypatch.setattr(bw.limits, "THREADS", 1)
    data = bw.Dataset.read(sample_cases(50_000, 0.2))
    bw.scores.Penalised().on(impute_dataset(MIXED_NETWORK, data.take(np.arange(6000)), 4, 0))
    tracemalloc.start()
    bw.scores.Penalised().on(impute_dataset(MIXED_NETWORK, data, 16, 0))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 16 * 50_000 * (3 + 4 * 8)


def test_cross_validation(tmp_path):
    data = INCOMPLETE.assign(n=np.arange(1200) % 3)
    directory, options = write_directory(tmp_path, data), {"targets": ["g", "z"], "weights": "n"}
    for labels in (np.arange(1200) % 5, np.arange(1200) // 600):
        actual, expected = (
            bw.cross_validate(source, MIXED_NETWORK.graph, folds=labels, **options) for source in (directory, data)
        )
        assert (actual.loss, actual.errors) == (pytest.approx(expected.loss), pytest.approx(expected.errors))
        assert (actual.correlations, actual.predictions) == (pytest.approx(expected.correlations), None)
    random_folds = bw.cross_validate(directory, MIXED_NETWORK.graph, folds=7, **options)
    assert sorted(fold.cases for fold in random_folds.folds) == [171] * 4 + [172] * 3
    assert random_folds.loss == pytest.approx(expected.loss, rel=0.01)


def test_the_bootstrap_samples_all_partitions_as_one_table(tmp_path):
    directory, frames = write_directory(tmp_path, COMPLETE.assign(row=np.arange(1200) + 0.5)), []
    bw.bootstrap(directory, lambda frame: frames.append(frame.row) or MIXED_NETWORK.graph, replicates=30)
    assert {len(frame) for frame in frames} == {1200}
    assert np.mean([frame.nunique() for frame in frames]) == pytest.approx(1200 * (1 - np.exp(-1)), rel=0.01)
    assert np.std([(frame < 300).sum() for frame in frames]) == pytest.approx(15, rel=0.4)
    assert bw.bootstrap(directory, ignore="row", replicates=9).average().distance(MIXED_NETWORK.graph) == 0


def test_types_and_states_come_from_all_the_files(tmp_path):
    data = pd.DataFrame(
        {"n": np.arange(1200) // 100, "few": np.arange(1200) // 300, "late": [None] * 900 + ["p"] * 300}
    )
    data["text"] = np.repeat(list("dcba"), 300)
    actual = load_dataset(open_source(write_directory(tmp_path, data, "csv"), None))
    assert actual.all_variables == bw.Dataset.read(data).all_variables
    assert (actual.continuous, actual.incomplete_names) == (("n",), ("late",))


def test_hive_partitions_links_and_marker_files(tmp_path):
    INCOMPLETE.dropna(subset="k").astype({"k": str}).to_parquet(tmp_path, partition_cols=["k"], row_group_size=100)
    (tmp_path / "_SUCCESS").touch()
    (tmp_path / "latest").symlink_to(tmp_path / "k=w")
    (tmp_path / "k=v" / "up").symlink_to(tmp_path)
    (tmp_path / "notes.txt").write_text("About the data")
    (tmp_path / "k=u" / ".0.parquet").write_text("unfinished")
    COMPLETE[:0].drop(columns="k").iloc[:, ::-1].to_parquet(tmp_path / "k=u" / "empty.parquet")
    assert_networks_close(
        bw.fit(MIXED_NETWORK.graph, tmp_path), bw.fit(MIXED_NETWORK.graph, INCOMPLETE.dropna(subset="k"))
    )
    (tmp_path / "_delta_log").mkdir()
    with pytest.raises(bw.InvalidData, match="Delta"):
        bw.fit(MIXED_NETWORK.graph, tmp_path)


def test_text_files_without_rows_add_nothing(tmp_path):
    directory = write_directory(tmp_path, COMPLETE, "csv")
    (directory / "0.csv").touch()
    COMPLETE[:0].to_csv(directory / "header.csv", index=False)
    assert_networks_close(bw.fit(MIXED_NETWORK.graph, directory), bw.fit(MIXED_NETWORK.graph, COMPLETE))


@pytest.mark.parametrize("kind", ["parquet", "csv"])
def test_a_flag_that_one_file_stores_as_numbers_is_not_four_states(tmp_path, kind):
    data = COMPLETE.assign(flag=COMPLETE.g == "a")
    getattr(data.astype({"flag": int}), f"to_{kind}")(write_directory(tmp_path, data, kind) / f"9.{kind}", index=False)
    for read in (bw.learn, bw.Dataset.read):
        with pytest.raises(bw.InvalidData, match="column 'flag': true and false are written both"):
            read(tmp_path)
    assert len(bw.learn(tmp_path, discrete=["flag"]).states("flag")) == 4


def test_row_groups_are_partitions_and_keep_their_row_numbers(tmp_path):
    data = COMPLETE.astype({"g": str})
    data.loc[1000, "g"] = "c"
    data.to_parquet(tmp_path / "all.parquet", row_group_size=100)
    assert len(load_dataset(open_source(tmp_path, None)).partitions) == 6
    with pytest.raises(bw.InvalidData, match=r"all\.parquet, row 1001, column 'g'"):
        bw.fit(MIXED_NETWORK, tmp_path, expert_weight=1)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("9.csv", "g,x,n\na,1,1\nb,oops,1\n", r"9\.csv, line 3, column 'x'"),
        ("9.csv", "g,x,n\na,1,1\nb,2,-1\n", r"9\.csv, line 3 has the weight -1"),
        ("9.csv", "g,x,n\n" + "A,1,1\n" * 900, "'A' and 'a' differ only"),
        ("9.csv", "g,x,n\na,1,1\nTotal,1,1\n", "row of totals"),
        ("9.csv", "g,n\na,1\n", r"9\.csv has 'x'"),
        ("9.parquet", "", "both Parquet and text"),
    ],
)
def test_errors_name_their_file_and_line(tmp_path, name, content, message):
    (write_directory(tmp_path, COMPLETE[["g", "x"]].assign(n=1), "csv") / name).write_text(content)
    with pytest.raises(bw.InvalidData, match=message):
        bw.learn(tmp_path, weights="n")


def test_empty_directories_impossible_rows_and_bin_edges_raise_errors(tmp_path):
    with pytest.raises(bw.InvalidData, match=r"directory without a non-empty \.parquet"):
        bw.learn(tmp_path)
    data = COMPLETE.assign(both=np.where((COMPLETE.g == "a") & (COMPLETE.h == "no"), "t", "f"))
    data.loc[700, ["g", "both"]] = "b", "t"
    net = bw.build(
        {
            "g": bw.prior({"a": 0.5, "b": 0.5}),
            "h": bw.prior({"no": 0.5, "yes": 0.5}),
            "both": bw.all_of({"g": "a", "h": "no"}, ["t", "f"]),
        }
    )
    with pytest.raises(bw.ImpossibleEvidence, match=r"02\.csv, line 102"):
        bw.fit(net, write_directory(tmp_path, data, "csv"), expert_weight=1)
    with pytest.raises(bw.InvalidData, match="outer edge"):
        bw.learn(tmp_path, bins={"x": [0, 1, 2]})


@pytest.mark.parametrize("algorithm", ["auto", "tabu", "pc", "mmhc", "hiton"])
def test_partitions_are_released_without_garbage_collection(tmp_path, monkeypatch, algorithm):
    stores, original_init = weakref.WeakSet(), LocalStore.__init__
    monkeypatch.setattr(
        LocalStore, "__init__", lambda store, *arguments: stores.add(store) or original_init(store, *arguments)
    )
    gc.disable()
    try:
        bw.cross_validate(write_directory(tmp_path, INCOMPLETE[["g", "h", "x"]]), algorithm, folds=2)
        assert not stores
    finally:
        gc.enable()
