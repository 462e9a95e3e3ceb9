import gzip
import logging
import random
import subprocess
import sys
from pathlib import Path

import pytest
from networks import build_sprinkler

import bayeswatch as bw
from bayeswatch.formats.storage import parse, serialise

DIRECTORY = Path(__file__).parent


def get_modules_after_loading(path):
    program = "import sys, bayeswatch; bayeswatch.load(sys.argv[1]); print(*sys.modules)"
    return set(subprocess.check_output([sys.executable, "-c", program, path], text=True).split())


@pytest.mark.parametrize("name", ["a.yaml", "a.YML", "a.json", "a.v2.Json.GZ", "a.bif", "A.BIF.gz", "a.pb.gz"])
def test_the_extension_selects_the_format(tmp_path, name):
    bw.save(build_sprinkler(), tmp_path / name)
    assert (tmp_path / name).read_bytes().startswith(b"\x1f\x8b") == name.lower().endswith(".gz")
    assert bw.load(str(tmp_path / name)).table("W") == pytest.approx(build_sprinkler().table("W"))


def test_an_uncompressed_file_with_a_gz_extension_loads(tmp_path):
    (tmp_path / "a.bif.gz").write_bytes(serialise(build_sprinkler(), "bif"))
    assert bw.load(tmp_path / "a.bif.gz") == build_sprinkler()


@pytest.mark.parametrize("format", ["yaml", "json", "bif"])
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "latin-1"])
@pytest.mark.parametrize("line_end", ["\r\n", "\r"])
def test_encodings_and_line_endings_give_the_same_network(format, encoding, line_end):
    text = serialise(bw.build({"fever": bw.prior({"high": 0.1, "low": 0.9})}), format).decode()
    net = parse(text.replace("high", "élevée_38°C").replace("\n", line_end).encode(encoding), format)
    assert net == bw.build({"fever": bw.prior({"élevée_38°C": 0.1, "low": 0.9})})


def test_invalid_paths_are_rejected(tmp_path):
    with pytest.raises(bw.FormatError, match=r"absent\.yaml: No such file"):
        bw.load(tmp_path / "absent.yaml")
    with pytest.raises(bw.FormatError, match=r"no format 'txt'; use \.yaml"):
        bw.save(build_sprinkler(), tmp_path / "a.txt")
    with pytest.raises(bw.FormatError, match="cannot write"):
        bw.save(build_sprinkler(), tmp_path / "absent" / "a.yaml")
    with pytest.raises(bw.FormatError, match="expected the path"):
        bw.save("a.yaml", build_sprinkler())
    assert not list(tmp_path.iterdir())


def test_a_failed_save_leaves_the_old_file(tmp_path):
    bw.save(build_sprinkler(), tmp_path / "a.bif")
    with pytest.raises(bw.FormatError):
        bw.save(bw.load(DIRECTORY / "version_1.json"), tmp_path / "a.bif")
    assert bw.load(tmp_path / "a.bif") == build_sprinkler()


def test_corrupt_gzip_is_rejected():
    compressed = gzip.compress(serialise(build_sprinkler(), "bif"))
    for corrupt in (compressed[:-12], compressed[:20] + bytes(10) + compressed[30:]):
        with pytest.raises(bw.FormatError, match="corrupt or truncated"):
            parse(corrupt, "bif")


def test_the_size_limit_applies_after_decompression_and_to_saving(monkeypatch):
    monkeypatch.setattr(bw.limits, "MAX_FILE_BYTES", 200)
    with pytest.raises(bw.FormatError, match="MAX_FILE_BYTES"):
        parse(gzip.compress(b" " * 10_000), "json")
    with pytest.raises(bw.FormatError, match="MAX_FILE_BYTES"):
        serialise(build_sprinkler(), "json")


def test_repairs_are_listed_and_logged(caplog):
    content = b"bayeswatch: 1\nvariables:\n  a: {prior: {x: 0.9, y: 0.6, x: 0.2, z: -0.1}}"
    with pytest.raises(bw.InvalidNetwork, match="3 faults"):
        parse(content, "yaml")
    net = parse(content, "yaml", repair=True)
    assert net.table("a") == pytest.approx([0.25, 0.75, 0])
    assert [change.rsplit(": ", 1)[1] for change in net.repairs] == ["kept the last", "clipped to 0", "rescaled to 1"]
    assert caplog.record_tuples == [("bayeswatch", logging.WARNING, f"repaired: {change}") for change in net.repairs]


def test_loading_imports_only_what_the_format_needs(tmp_path):
    bw.save(build_sprinkler(), tmp_path / "a.bif")
    heavy = {"numba", "scipy", "pandas", "google.protobuf", "yaml"}
    assert not get_modules_after_loading(tmp_path / "a.bif") & {*heavy, "pydantic"}
    assert not get_modules_after_loading(DIRECTORY / "version_1.json") & heavy


@pytest.mark.parametrize("format", ["yaml", "json", "bif"])
def test_truncated_and_mutated_files_raise_only_bayeswatch_errors(format):
    content = (
        serialise(build_sprinkler(), format) if format == "bif" else (DIRECTORY / f"version_1.{format}").read_bytes()
    )
    rng, error_count = random.Random(0), 0
    replacements = [
        b"",
        b"\xff",
        b"\0",
        b"1e999",
        b"nan",
        b"[]",
        b"{}",
        b"null",
        b"/*",
        *(bytes([byte]) for byte in b'[]{}(),:;"\n-*&!9'),
    ]
    for _ in range(150 if format == "yaml" else 1000):
        offset = rng.randrange(len(content))
        suffix = b"" if rng.random() < 0.2 else rng.choice(replacements) + content[offset + rng.randrange(8) :]
        try:
            parse(content[:offset] + suffix, format, repair=rng.random() < 0.5)
        except bw.FormatError, bw.InvalidNetwork:
            error_count += 1
    assert error_count > 75
