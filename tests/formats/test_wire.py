import json
import random
from pathlib import Path

import numpy as np
import pytest
from google.protobuf.descriptor_pb2 import FileDescriptorSet
from grpc_tools import protoc
from oracle import generate_network
from service.legacy_client import build_clinic_message, build_network_message, pb, read_gzip, to_name_messages

import bayeswatch as bw
from bayeswatch import detectors
from bayeswatch.formats.wire import messages as wire_messages
from bayeswatch.formats.wire import network as wire
from bayeswatch.formats.wire.float32 import to_shortest_decimals
from bayeswatch.model.validation import ValidationErrors

COIN = {"yes": 0.5, "no": 0.5}


def decode_wire_network(message, repair=False):
    return wire.read_network(
        message if isinstance(message, bytes) else message.SerializeToString(), ValidationErrors(repair)
    )


def build_monitored_network(*monitor_detectors, **options):
    return bw.build({"pulse": bw.prior(COIN)}, {"pulse": bw.Monitor(monitor_detectors, **options)})


def test_the_descriptor_matches_the_proto(tmp_path):
    directory, generated = Path(wire.__file__).parent, tmp_path / "fresh"
    assert protoc.main(["protoc", f"-I{directory}", f"--descriptor_set_out={generated}", "wire.proto"]) == 0
    assert FileDescriptorSet.FromString(generated.read_bytes()) == FileDescriptorSet.FromString(
        (directory / "wire.binpb").read_bytes()
    )


def test_every_original_field_keeps_its_name_number_and_type():
    def iter_fields(messages):
        for message in messages:
            for field in message.fields:
                yield field.full_name, field.number, field.type, field.message_type and field.message_type.full_name
            yield from iter_fields(message.nested_types)

    actual = set(iter_fields(wire_messages.Id.DESCRIPTOR.file.message_types_by_name.values()))
    assert set(iter_fields(pb.DESCRIPTOR.message_types_by_name.values())) < actual


def test_floats_are_read_as_their_shortest_decimals():
    generator = np.random.default_rng(0)
    floats = (generator.normal(size=20_000) * 10.0 ** generator.integers(-9, 12, 20_000)).astype(np.float32)
    assert to_shortest_decimals(floats.tolist()).tolist() == [float(str(value)) for value in floats]
    extremes = np.array([0, np.inf, -np.inf, np.nan, 1e-45, 3.4028235e38], np.float32)
    np.testing.assert_array_equal(to_shortest_decimals(extremes.tolist()).astype(np.float32), extremes)


def test_rows_may_come_in_any_order_and_a_child_before_its_parent():
    message = build_clinic_message()
    table_rows = message.conditionalProbabilityTables[1].conditionalProbabilityRows
    table_rows.sort(key=lambda row: (row.probability, row.randomVariableValues[1].name))
    net = decode_wire_network(message)
    assert net.variables == ("pulse", "oxygen", "ill", "alarm")
    assert net.table("ill").tolist() == [[0.7, 0.3], [0.2, 0.8]]
    assert net.table("alarm")[..., 0].tolist() == [[1, 1], [1, 0]]


@pytest.mark.parametrize("seed", range(10))
def test_a_saved_network_loads_again(seed, tmp_path):
    net = generate_network(seed)
    bw.save(net, tmp_path / "net.pb")
    loaded = bw.load(tmp_path / "net.pb")
    assert list(loaded.variables) == sorted(net.variables, key=lambda name: bool(net.parents(name)))
    for name in net.variables:
        assert (loaded.states(name), loaded.parents(name)) == (net.states(name), net.parents(name))
        np.testing.assert_allclose(loaded.table(name), net.table(name), rtol=3e-7)


def test_an_encoded_network_equals_a_legacy_clients_message():
    actual = pb.BayesianNetwork.FromString(wire.write_network(decode_wire_network(build_clinic_message())))
    assert actual.discreteDistributions == build_clinic_message().discreteDistributions
    assert actual.conditionalProbabilityTables == build_clinic_message().conditionalProbabilityTables


def test_absent_parameters_have_their_defaults():
    names = ["AutoregressionAD", "LevelShiftAD", "ThresholdAD", "GeneralizedESDTestAD", "SeasonalAD", "ThresholdAD"]
    anomaly = {"varName": "pulse", "detectors": to_name_messages(names), "window": 4, "high": 0.1}
    assert decode_wire_network(build_network_message({"pulse": list(COIN.items())}, anomalies=[anomaly])).monitors[
        "pulse"
    ] == bw.Monitor(
        [
            detectors.Autoregression(1, 1, c=3),
            detectors.LevelShift(4, c=6),
            detectors.Threshold(high=0.1),
            detectors.GeneralizedESD(),
            detectors.Seasonal(),
        ]
    )


@pytest.mark.parametrize(
    "net",
    [
        build_monitored_network(detectors.Threshold(low=0), detectors.Quantile(0.1, 0.99), recent=3, require="all"),
        build_monitored_network(detectors.InterQuartileRange(c=0)),
        build_monitored_network(detectors.Persist(3, 6, "negative"), detectors.VolatilityShift(3, side="negative")),
        build_monitored_network(
            detectors.Autoregression(14, 24, 0.7), detectors.Seasonal(c=0.7), detectors.GeneralizedESD()
        ),
    ],
)
def test_monitors_survive(net):
    assert decode_wire_network(wire.write_network(net)) == net


MANY_PARENTS = {f"x{index}": bw.prior(COIN) for index in range(40)}


@pytest.mark.parametrize(
    ("net", "reason"),
    [
        (bw.build({"age": bw.prior(COIN)}, bins={"age": [0, 50, 99]}), "'age' has bins"),
        (
            bw.build(MANY_PARENTS | {"any": bw.any_of(dict.fromkeys(MANY_PARENTS, "yes"), list(COIN))}),
            "'any' has too many parents",
        ),
        (
            build_monitored_network(detectors.Threshold(1), every="1h", min_readings=3),
            "'pulse' has `every` and `min_readings`",
        ),
        (
            build_monitored_network(detectors.InterQuartileRange(), detectors.LevelShift(5)),
            "'pulse' has detectors that differ in `c`",
        ),
        (build_monitored_network(detectors.Threshold(1), detectors.Threshold(high=2)), "differ in `low`"),
        (build_monitored_network(detectors.Threshold(1), detectors.Persist(side="positive")), "differ in `side`"),
        (build_monitored_network(detectors.LevelShift((2, 3))), r"`window` = \(2, 3\)"),
        (build_monitored_network(detectors.InterQuartileRange(None)), "`c` = None"),
        (build_monitored_network(detectors.Threshold(1e300)), "`low` = 1e"),
        (build_monitored_network(detectors.Threshold(1), recent=2**40), "`n` = "),
        (build_monitored_network(detectors.Seasonal(24)), "Seasonal's `freq`"),
        (build_monitored_network(detectors.Quantile(0.1).fit(range(20))), "fitted limits of Quantile"),
    ],
)
def test_unsupported_features_are_rejected(net, reason, tmp_path):
    with pytest.raises(bw.FormatError, match=reason):
        bw.save(net, tmp_path / "net.pb")
    assert not list(tmp_path.iterdir())


def get_rows(message):
    return message.conditionalProbabilityTables[0].conditionalProbabilityRows


def get_parents(message):
    return message.conditionalProbabilityTables[0].randomVariables


@pytest.mark.parametrize(
    ("corrupt", "expected"),
    [
        (lambda m: [get_rows(m).pop(), get_rows(m).pop()], r"\(alarm=off\) is missing"),
        (lambda m: get_rows(m).pop(), "has an entry that is missing"),
        (lambda m: m.conditionalProbabilityTables[0].ClearField("conditionalProbabilityRows"), "is missing"),
        (lambda m: get_rows(m).append(get_rows(m)[0]), r"repeats the row \(alarm=on, ill=yes\)"),
        (
            lambda m: get_rows(m)[1].randomVariableValues.pop(),
            "row 2 of the table of 'ill' names 1 states, but needs 2",
        ),
        (lambda m: setattr(get_rows(m)[0].randomVariableValues[0], "name", "onn"), "no state 'onn'; did you mean 'on'"),
        (lambda m: setattr(get_rows(m)[0], "probability", float("inf")), "not a finite number"),
        (lambda m: setattr(get_parents(m)[0], "name", "alarum"), "alarum"),
        (
            lambda m: get_parents(m).extend([get_parents(m)[0]] * 20),
            "has 4 rows, but its parents and states need 4,194,304",
        ),
        (lambda m: m.discreteDistributions.append(m.discreteDistributions[0]), "pulse"),
        (lambda m: m.discreteDistributions[0].ClearField("variables"), "'pulse' has 0 states"),
        (lambda m: m.anomalies.append(m.anomalies[0]), "'pulse' has more than one monitor"),
        (lambda m: m.anomalies[0].detectors.add(name="LevelShiftAD"), "monitor of 'pulse': LevelShift needs 'window'"),
        (lambda m: m.anomalies[0].detectors.add(name="LevelShift"), "did you mean 'LevelShiftAD'"),
        (lambda m: setattr(m.anomalies[0], "side", "up"), "side is 'up'"),
        (lambda m: setattr(m.anomalies[0], "varName", "pluse"), "did you mean 'pulse'"),
        (lambda m: m.Clear(), "no variables"),
    ],
)
def test_errors_name_their_cause(corrupt, expected):
    corrupt(message := build_clinic_message())
    with pytest.raises(bw.InvalidNetwork, match=expected):
        decode_wire_network(message)


def test_repair_keeps_the_last_of_a_duplicate_state_and_names_an_empty_one():
    message = build_network_message(
        {"a": [("x", 0.1), ("x", 0.3), ("", 0.1), ("unnamed", 0.1)]},
        {"b": (["a"], ["yes", "no"], [1, 0, 0.25, 0.75, 0, 1, 0, 1])},
    )
    net, codes = wire.decode_network(
        wire_messages.BayesianNetwork.FromString(message.SerializeToString()), ValidationErrors(True)
    )
    assert (net.states("a"), codes[0]) == (("x", "unnamed_2", "unnamed"), [0, 0, 1, 2])
    assert net.table("a") == pytest.approx([0.6, 0.2, 0.2])
    assert net.table("b")[0].tolist() == [0.25, 0.75]
    assert len(net.repairs) == 3


def test_corrupt_bytes_give_a_network_or_a_bayeswatch_error():
    content, generator, error_count = build_clinic_message().SerializeToString(), random.Random(0), 0
    for trial in range(1500):
        corrupt = bytearray(content[: generator.randrange(len(content))] if trial % 5 == 0 else content)
        for _ in range(2 * bool(corrupt)):
            corrupt[generator.randrange(len(corrupt))] ^= 1 << generator.randrange(8)
        try:
            decode_wire_network(bytes(corrupt), repair=trial % 2 == 0)
        except bw.FormatError, bw.InvalidNetwork:
            error_count += 1
    assert error_count > 1000


@pytest.mark.parametrize("name", ["covid", "longevity"])
def test_corpus_monitors_are_read_as_their_authors_wrote_them(corpus, name):
    net = bw.load(corpus / f"health/{name}.pb.gz")
    anomalies = json.loads((corpus / f"health/{name}.rules.json").read_text())["anomalies"]
    assert list(net.monitors) == [anomaly["varName"] for anomaly in anomalies]
    for anomaly, monitor in zip(anomalies, net.monitors.values(), strict=True):
        assert [f"{type(detector).__name__}AD" for detector in monitor.detectors] == anomaly["detectors"]
        assert (monitor.recent, monitor.require == "all") == (anomaly["n"], anomaly.get("is_all", False))
        if isinstance(last := monitor.detectors[-1], detectors.Threshold):
            assert (last.low, last.high) == (anomaly.get("low"), anomaly.get("high"))
        else:
            assert (last.window, last.c, last.side) == (anomaly["window"], anomaly["c"], anomaly["side"])
    assert decode_wire_network(wire.write_network(net)).monitors == net.monitors


def test_raw_longevity_lists_every_error_and_is_repaired_to_the_clean_network(corpus):
    content = read_gzip(corpus / "health/longevity-as-written.pb.gz")
    with pytest.raises(bw.InvalidNetwork) as raised:
        decode_wire_network(content)
    message, text = pb.BayesianNetwork.FromString(content), str(raised.value)
    for prior in message.discreteDistributions:
        total = sum({state.name: state.probability for state in prior.variables}.values())
        assert (f"the prior of {prior.name!r} sums to" in text) == (abs(total - 1) > 0.00101)
    for table in message.conditionalProbabilityTables:
        is_listed = any(f"table of {table.name!r}" in error and "negative" in error for error in raised.value.faults)
        assert is_listed == (min(row.probability for row in table.conditionalProbabilityRows) < -1e-6)
    for error in ("'chromium' repeats", "'benzonitrile' repeats", "'sun_exposure_half_hour' has a state with an empty"):
        assert error in text

    repaired, clean = decode_wire_network(content, repair=True), bw.load(corpus / "health/longevity.pb.gz")
    assert all(any(change.startswith(error) for change in repaired.repairs) for error in raised.value.faults)
    assert repaired.variables == clean.variables
    for name in clean.variables:
        assert repaired.states(name) == clean.states(name)
        np.testing.assert_allclose(repaired.table(name), clean.table(name), atol=1e-7)


@pytest.mark.parametrize("seed", range(10))
def test_unusual_names_and_encodings_of_rows_give_the_same_cpt(seed, monkeypatch):
    monkeypatch.setattr(wire, "_ROW_BATCH_SIZE", seed + 1)
    rng = random.Random(seed)
    states = ["", "a", "\x15\x1a\n\0", "ÿ°😀", "b" * 127, "c" * 128, "d" * 20_000]
    expected = np.eye(len(states))[[rng.randrange(len(states)) for _ in states]]
    message = pb.BayesianNetwork()
    message.discreteDistributions.add(name="p", variables=[{"name": state, "probability": 1 / 7} for state in states])
    table = message.conditionalProbabilityTables.add(
        name="x", randomVariables=to_name_messages("p"), outvars=to_name_messages(states)
    )
    for cell in rng.sample(list(np.ndindex(expected.shape)), expected.size):
        values = to_name_messages(states[code] for code in cell)
        row = table.conditionalProbabilityRows.add(randomVariableValues=values, probability=expected[cell])
        for part in (table, row, *row.randomVariableValues):
            # An unknown field, and a known one with the wrong type.
            part.MergeFromString(rng.choice([b"", b"\x78\x05", b"\x08\x01"]))
    np.testing.assert_array_equal(decode_wire_network(message, repair=True).table("x"), expected)


def test_a_short_row_is_not_offset_by_a_long_one():
    message = build_clinic_message()
    first, second, *_ = message.conditionalProbabilityTables[0].conditionalProbabilityRows
    second.randomVariableValues.append(first.randomVariableValues.pop())
    with pytest.raises(bw.InvalidNetwork, match=r"row 1 of the table of 'ill' names 1 states, but needs 2"):
        decode_wire_network(message)
