import json

import pytest
from networks import YES_NO

import bayeswatch as bw


@pytest.fixture
def trial():
    """Age confounds the drug, which acts directly and through blood pressure."""
    ill = {("yes", "high"): 0.3, ("yes", "low"): 0.1, ("no", "high"): 0.4, ("no", "low"): 0.15}
    rows = {
        (age, *key): [p + extra, 1 - p - extra] for age, extra in (("old", 0.2), ("young", 0)) for key, p in ill.items()
    }
    return bw.build(
        {
            "age": bw.prior({"old": 0.25, "young": 0.75}),
            "drug": bw.table(YES_NO, ["age"], [[0.9, 0.1], [0.1, 0.9]]),
            "pressure": bw.table(["high", "low"], ["drug"], [[0.2, 0.8], [0.6, 0.4]]),
            "ill": bw.table(YES_NO, ["age", "drug", "pressure"], rows),
        }
    )


def test_the_total_effect_is_the_adjustment_formula(trial):
    effect = bw.causal_effect(trial, "drug", "ill")
    assert (effect["yes"]["yes"], effect["no"]["yes"]) == pytest.approx((0.19, 0.35))
    assert (effect.kind, effect.baseline, effect.through) == ("total", "no", ("pressure",))
    assert (effect.difference(), effect.ratio()) == pytest.approx((-0.16, 0.19 / 0.35))
    assert effect.difference("yes", "no") == pytest.approx(0.16)
    assert bw.causal_effect(trial, "drug", "ill", {"age": "old"})["yes"]["yes"] == pytest.approx(0.34)
    assert bw.causal_effect(trial, "drug", "ill", baseline="yes").difference() == pytest.approx(0.16)
    assert bw.causal_effect(trial, "ill", "drug").difference() == pytest.approx(0)


def test_controlled_direct_effect_depends_on_the_mediator_value(trial):
    high = bw.causal_effect(trial, "drug", "ill", hold={"pressure": "high"})
    assert (high.kind, high.through, high.difference()) == ("controlled direct", (), pytest.approx(-0.1))
    direct = bw.causal_effect(trial, "drug", "ill", direct=True)
    assert (direct.held, direct.difference()) == ({"pressure": "low"}, pytest.approx(-0.05))
    assert "controlled direct effect of drug on ill, against drug=no, with pressure=low held" in str(direct)
    assert json.loads(json.dumps(direct.to_dict()))["effects"][0]["difference"] == pytest.approx(-0.05)
    assert bw.causal_effect(trial, "drug", "ill", hold={"age": "old"}).kind == "total"


def test_unblocked_mediator_is_reported(trial):
    effect = bw.causal_effect(trial, "age", "ill", hold={"pressure": "low"})
    assert "It includes what passes through drug." in str(effect)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"evidence": {"pressure": "high"}}, "changes 'pressure'.*counterfactual"),
        ({"evidence": {"drug": "yes"}}, "changes 'drug'"),
        ({"hold": {"drug": "yes"}}, "must all be different"),
        ({"hold": {"presure": "low"}}, "did you mean 'pressure'"),
        ({"values": ["yes"]}, "two or more values"),
        ({"baseline": "none"}, "no state 'none'"),
    ],
)
def test_invalid_arguments_raise(trial, options, message):
    with pytest.raises(bw.InvalidEvidence, match=message):
        bw.causal_effect(trial, "drug", "ill", **options)
