"""Assigning columns to variables."""

import pandas as pd
import polars as pl
import pytest

import bayeswatch as bw
from bayeswatch.data.case_reader import read_cases
from bayeswatch.model.variable import Variable

ASIA = bw.example("asia")
YES_NO = ("yes", "no")
VARIABLES = [
    *(Variable(name, YES_NO) for name in ("anchor", "smoke", "sick_contact", "home_test", "dysp", "lung", "sensor_18")),
    Variable("sex", ("female", "male")),
    Variable("level", ("low", "high")),
    *(Variable(name, ()) for name in ("age", "height", "temperature", "CD4+", "x_1_2", "systolic_pressure")),
]


def get_matched_names(columns, **options):
    reader = read_cases(pd.DataFrame({"anchor": "yes", **columns}), VARIABLES, **options)
    return [VARIABLES[index].name for index in reader.matched_variables[1:]]


@pytest.mark.parametrize("name", ["Sick contact", "sick-contact", "SickContact", "sick.contact", "ｓｉｃｋ＿contact"])
def test_word_separators_are_equivalent(name, tmp_path):
    frame = pd.DataFrame({name: ["yes", "no", "no", "no"]})
    assert get_matched_names(frame) == ["sick_contact"]
    path = tmp_path / "cases.csv"
    path.write_text("Title\n" + frame.to_csv(index=False), "utf-8")
    assert bw.fit(bw.Graph(["sick_contact"]), path, prior=0).table("sick_contact").tolist() == [0.75, 0.25]


@pytest.mark.parametrize(
    ("column", "values", "variable"),
    [
        ("smoking", ["yes", "no"], "smoke"),
        ("smoker", ["current", "former"], "smoke"),
        ("smoke (y/n)", ["Y", "N"], "smoke"),
        ("Smoke?", ["yes", "no"], "smoke"),
        ("is_smoker", [True, False], "smoke"),
        ("somke", ["yes", "no"], "smoke"),
        ("ever_smoked", [0, 1], "smoke"),
        ("contact_sick", ["yes", "no"], "sick_contact"),
        ("sick_contcat", ["yes", "no"], "sick_contact"),
        ("dyspnoea", ["yes", "no"], "dysp"),
        ("lung cancer", ["yes", None], "lung"),
        ("age_years", [34, 71], "age"),
        ("âge", [34, 71], "age"),
        ("temp", [37.5, 39.0], "temperature"),
        ("gender", ["Male", "Female"], "sex"),
    ],
)
def test_misnamed_column_is_an_error_unless_ignored(column, values, variable):
    with pytest.raises(bw.InvalidData, match=f"resembles '{variable}'.*ignore="):
        get_matched_names({column: values})
    assert get_matched_names({column: values}, ignore=[column]) == []
    assert get_matched_names({column: values}, ignore=[variable]) == []
    assert get_matched_names({column: values, variable: [None, None]}) == [variable]


@pytest.mark.parametrize(
    ("column", "values"),
    [
        ("id", [1, 2]),
        ("notes", ["a cough", "none"]),
        ("weight", [70.5, 80.5]),
        ("wage", [1200, 1500]),
        ("agent", ["Ann", "Bob"]),
        ("lung_capacity", [4.2, 5.1]),
        ("home_test_date", ["2024-01-02", "2024-01-03"]),
        ("temperature_date", ["2024-01-02", "2024-01-03"]),
        ("test", ["a", "b"]),
        ("home_owner", ["yes", "no"]),
        ("sensor_19", ["yes", "no"]),
        ("diastolic_pressure", [70, 80]),
        ("income", ["low", "high"]),
        ("CD4-", [1.5, 2.5]),
        ("x12", [1.5, 2.5]),
    ],
)
def test_unrelated_column_is_not_read(column, values):
    assert get_matched_names({column: values}) == []


def test_exact_name_takes_precedence_over_normalised_name():
    reader = read_cases(pd.DataFrame({"Sick contact": ["?!"], "sick_contact": ["no"]}), VARIABLES)
    assert list(reader.column_by_variable.values()) == [1]
    with pytest.raises(bw.InvalidData, match="two columns for 'sick_contact'"):
        get_matched_names({"Sick contact": ["no"], "sick-contact": ["no"]})


def test_ignore_matches_as_columns_do():
    assert get_matched_names({"home_test": ["no"], "Smoking now": ["no"]}, ignore=["Home test", "smoking_now"]) == []
    assert get_matched_names({"smoke": ["no"], "SMOKE": ["?!"]}, ignore=["SMOKE"]) == ["smoke"]
    with pytest.raises(bw.InvalidData, match=r"no column 'smok' to ignore.*did you mean 'smoke'"):
        get_matched_names({"smoke": ["no"]}, ignore=["smok"])


def test_column_that_resembles_a_target_is_not_read():
    frame = pd.DataFrame({"smoke": ["yes"], "lung cancer": ["no"]})
    assert bw.predict(ASIA, frame, "lung")["lung=yes"].tolist() == pytest.approx([0.1])


@pytest.mark.parametrize("convert", [lambda frame: frame, bw.Dataset.read])
def test_fit_does_not_make_a_misnamed_variable_latent(convert):
    data = convert(pd.DataFrame({"smoking": ["no", "yes"], "lung": ["no", "yes"]}))
    net = bw.build({"smoke": bw.prior({"no": 0.5, "yes": 0.5}), "lung": bw.prior({"no": 0.5, "yes": 0.5})})
    with pytest.raises(bw.InvalidData, match="resembles 'smoke'"):
        bw.fit(net, data, expert_weight=2)
    assert bw.fit(net, data, expert_weight=2, ignore=["smoking"]).table("lung").tolist() == [0.5, 0.5]


def test_variable_in_the_index_is_an_error():
    frame = pd.DataFrame({"smoke": ["yes"], "xray": ["no"]}).set_index("smoke")
    with pytest.raises(bw.InvalidData, match=r"index 'smoke'.*reset_index"):
        bw.predict(ASIA, frame, "lung")
    assert bw.predict(ASIA, frame, "lung", ignore="smoke").index.tolist() == ["yes"]


def test_unknown_state_error_names_the_argument():
    with pytest.raises(bw.InvalidData, match=r"row 0, column 'smoke'.*unknown='missing'"):
        bw.predict(ASIA, pd.DataFrame({"smoke": ["sometimes"]}), "lung")


def test_integer_column_names_match_by_text():
    frame = pd.DataFrame([[0, 0, 3, 7], [1, 1, 1, 7]])
    dataset = bw.Dataset.read(frame, ignore=3, discrete=[0], continuous=[1], weights=2)
    assert (list(dataset.names), dataset.weights.tolist()) == (["0", "1"], [3, 1])
    assert list(bw.Dataset.read(frame, [1, 0]).names) == ["0", "1"]
    net = bw.fit(bw.Graph.parse("[0][1|0]"), frame, prior=0)
    assert bw.predict(net, frame, 1)["1=1"].tolist() == [0, 1]
    assert bw.predict(net, frame, [1], ignore=0)["1=1"].tolist() == [0.5, 0.5]
    assert bw.update(net, {0: 1, 1: 1}).table("0").tolist() == pytest.approx([1 / 3, 2 / 3])


@pytest.mark.parametrize("dtype", [pl.Int128, pl.UInt128])
def test_polars_128_bit_integers(dtype):
    frame = pl.DataFrame({"a": [1, 2, 2, None], "b": [2**100, 0, 1, 2]}, {"a": dtype, "b": dtype})
    assert bw.Dataset.read(frame, continuous="b").numbers.tolist() == [[2.0**100, 0, 1, 2]]
    imputed = bw.impute(bw.fit(bw.Graph(["a"]), frame), frame)
    assert (imputed["a"].to_list(), imputed.schema) == ([1, 2, 2, 2], frame.schema)


def test_misnamed_column_error_lists_every_column():
    variables = [Variable(name, ("yes", "no")) for name in ("smoke", "cough", "fever")]
    frame = pd.DataFrame({"smoking": ["yes"], "coughs": ["no"], "fever": ["no"]})
    with pytest.raises(bw.InvalidData, match=r"ignore=\['smoking', 'coughs'\]"):
        read_cases(frame, variables)


def test_scale_shared_by_variables_does_not_identify_a_column():
    answers = ["agree", "disagree"] * 5
    net = bw.learn(pd.DataFrame({"calm": answers, "tidy": answers, "y": ["a", "b"] * 5}))
    frame = pd.DataFrame({"calm": ["agree", "disagree"], "outgoing": ["disagree", "agree"]})
    pd.testing.assert_frame_equal(bw.predict(net, frame, "y"), bw.predict(net, frame[["calm"]], "y"))
