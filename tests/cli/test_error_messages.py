import pytest

from bayeswatch.cli.error_messages import render_message
from bayeswatch.errors import Argument, Call, InvalidData, Message, Parameter

OPTIONS = {"--every", "--method", "--sequence", "--missing", "--bins", "--expert-weight", "--day-first", "--decimal"}
OPTIONS |= {"--where", "--header"}


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        (t"the row's date skips; give {Argument('every', '1D')}", "the row's date skips; give --every 1D"),
        (t"{Argument('method', 'sampling')} or {Argument('method', 'loopy')}", "--method sampling or --method loopy"),
        (t"name their column in {Argument('sequence')}, or stop", "name their column in --sequence, or stop"),
        (t"give {Argument('missing', ['not known'])} if so", "give --missing 'not known' if so"),
        (t"bin them with {Argument('bins', 5)}", "bin them with --bins 5"),
        (t"give {Parameter('expert_weight')}, the cases", "give --expert-weight, the cases"),
        (t"give {Argument('day_first', True)} or {Argument('day_first', False)}", "give --day-first or --month-first"),
        (t"give {Argument('header', False)} to number them", "give --no-header to number them"),
        (t"give {Argument('missing', ['a b', 'c'])}", "give --missing 'a b' --missing c"),
        (t"give {Argument('where', {'patient': 'Ann Lee'})}", "give --where 'patient=Ann Lee'"),
        (t"follow it with {Call('track()')}", "follow it with `track`"),
    ],
)
def test_references_become_options_and_commands(template, expected):
    assert render_message(InvalidData(template), OPTIONS) == expected
    assert render_message(UserWarning(Message(template)), OPTIONS) == expected


@pytest.mark.parametrize(
    "template",
    [
        t"the readings method=blood, bins=5, expert_weight=high cannot happen",
        t"there is no variable 'expert_weight' or \"every=\" in data/expert_weight.csv",
        t"give {Argument('ignore', ['id'])}",
    ],
)
def test_findings_names_and_parameters_without_an_option_are_unchanged(template):
    error = InvalidData(template)
    assert render_message(error, OPTIONS) == str(error)
