"""Default learning on the corpus's real tables."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bayeswatch as bw

CONFOUNDERS = ["sex", "race", "age", "education", "smokeintensity", "smokeyrs", "exercise", "active", "wt71"]
# The outcome, and the options of pandas.read_csv.
COHORTS = {
    "adult": ("14", {"header": None, "na_values": "?", "nrows": 12_000}),
    "birthwt": ("low", {"index_col": "rownames"}),
    "credit": ("default", {}),
    "heart": ("HeartDisease", {"index_col": "rownames"}),
    "nhanes": ("DIQ010", {"index_col": "SEQN"}),
    "nhefs": ("death", {"usecols": ["death", "qsmk", *CONFOUNDERS]}),
    "pima": ("8", {"header": None}),
    "titanic": ("survived", {"usecols": lambda column: column not in ("name", "ticket", "cabin")}),
}


def read_cohort(corpus, name, **options):
    return pd.read_csv(corpus / "cohorts" / f"{name}.csv.gz", **options).rename(columns=str)


def split_rows(frame, seed):
    test = frame.sample(frac=0.3, random_state=seed)
    return frame.drop(test.index), test


@pytest.mark.parametrize("bins", [None, 5])
@pytest.mark.parametrize("algorithm", ["auto", "tan", "naive"])
@pytest.mark.parametrize("name", COHORTS)
def test_predictions_beat_the_base_rate_and_are_never_wrong_with_certainty(corpus, tmp_path, name, algorithm, bins):
    outcome, options = COHORTS[name]
    frame, gains = read_cohort(corpus, name, **options), []
    for seed in range(2):
        training, test = split_rows(frame, seed)
        training.to_parquet(path := tmp_path / "training.parquet", index=False)
        net = bw.learn(
            path if seed else training, algorithm, target=None if algorithm == "auto" else outcome, bins=bins
        )
        test = test[test[outcome].isin(training[outcome])]
        posteriors = bw.predict(net, test.drop(columns=outcome), outcome, unknown="missing").to_numpy()
        codes = pd.Index(net.states(outcome)).get_indexer(test[outcome].astype(str))
        probabilities = posteriors[np.arange(len(test)), codes]
        assert probabilities.min() > 1e-15
        gains.append(np.log(probabilities / test[outcome].map(training[outcome].value_counts(normalize=True))).mean())
    # A classifier's independence assumptions can cost it one small test set.
    assert (min(gains) if algorithm == "auto" else np.mean(gains)) > 0


@pytest.mark.parametrize(
    ("name", "outcome", "options"),
    [("nhanes", "LBXGH", {"index_col": "SEQN"}), ("nhefs", "wt82_71", {"usecols": ["wt82_71", "qsmk", *CONFOUNDERS]})],
)
def test_continuous_outcomes_beat_their_marginal_normal(corpus, name, outcome, options):
    training, test = split_rows(read_cohort(corpus, name, **options).dropna(subset=outcome), 0)
    means, sds = bw.predict(bw.learn(training), test.drop(columns=outcome), outcome, unknown="missing").to_numpy().T
    marginal = stats.norm(training[outcome].mean(), training[outcome].std())
    assert stats.norm.logpdf(test[outcome], means, sds).mean() > marginal.logpdf(test[outcome]).mean()


def test_all_68_columns_of_nhefs_beat_the_base_rate(corpus):
    training, test = split_rows(read_cohort(corpus, "nhefs"), 0)
    risks = bw.predict(bw.learn(training), test, "death", unknown="missing")["death=1"]
    assert risks.between(1e-15, 1 - 1e-15).all()
    assert (
        stats.bernoulli.logpmf(test.death, risks).mean()
        > stats.bernoulli.logpmf(test.death, training.death.mean()).mean()
    )


def test_a_cpt_with_ten_parents_keeps_the_death_rate(corpus):
    frame = read_cohort(corpus, "nhefs", usecols=["death", "qsmk", *CONFOUNDERS])
    graph = bw.Graph(frame.columns, [(parent, "death") for parent in ["qsmk", *CONFOUNDERS]])
    assert bw.query(bw.fit(graph, frame, bins=3), "death")["death"]["1"] == pytest.approx(frame.death.mean(), abs=0.03)


def test_sex_and_survival_are_dependent_in_sparse_strata(corpus):
    frame, conditioning_set = read_cohort(corpus, "titanic"), ["pclass", "sibsp", "parch", "embarked"]
    assert bw.independence_test(frame, "sex", "survived", conditioning_set).p < 1e-20
    assert bw.independence_test(frame, "sex", "survived", conditioning_set, test="mi").df == 441


def test_pc_connects_each_personality_scale(corpus):
    graph = bw.learn_structure(read_cohort(corpus, "bfi").filter(regex=r"^[ACENO]\d$"), "pc")
    for scale in "ACENO":
        items = graph.subgraph(f"{scale}{number}" for number in range(1, 6))
        adjacency = [[a == b or {(a, b), (b, a)} & {*items.arcs} != set() for a in items.nodes] for b in items.nodes]
        assert np.linalg.matrix_power(np.array(adjacency), 4).all()
