"""The examples in the README, the contributor guide and the manual run, and print the output that is shown."""

import contextlib
import doctest
import io
import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

import bayeswatch as bw
from bayeswatch.operations.table import OPERATIONS

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(\w+)\n(.*?)^```\n(?:\n```text\n(.*?)^```)?", re.DOTALL | re.MULTILINE)
"""A code block, with the `text` block that directly follows it, which is its output."""
BLOCKING_COMMANDS = ("serve", "view", "demo")


def run_block(language, code, namespace):
    """Run Python or commands and return their output. A block that starts with `# NAME.EXT` is saved as that file."""
    output = io.StringIO()
    if language == "python":
        with contextlib.redirect_stdout(output):
            exec(code, namespace)
    elif file_name := re.match(r"# ([\w-]+\.\w+)\n", code):
        Path(file_name[1]).write_text(code[file_name.end() :], encoding="utf-8")
    elif language == "sh":
        for line in code.replace("\\\n", "").splitlines():
            words = shlex.split(line, comments=True)
            if words[:1] == ["bayeswatch"] and words[1] not in BLOCKING_COMMANDS:
                process = subprocess.run([sys.executable, "-m", *words], capture_output=True, encoding="utf-8")
                assert process.returncode == 0, (line, process.stderr)
                output.write(process.stdout)
    return output.getvalue()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_print_the_output_that_is_shown(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "__main__"}
    for language, code, expected in BLOCK.findall(page.read_text(encoding="utf-8")):
        actual = run_block(language, code, namespace)
        if expected or language == "python":
            is_match = doctest.OutputChecker().check_output(expected, actual, doctest.NORMALIZE_WHITESPACE)
            assert is_match, f"{code}\nprinted\n\n{actual}"


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_every_link_leads_to_a_file_and_a_heading(page):
    for path, anchor in re.findall(r"\]\(([^)#:]*)(?:#([^)]*))?\)", page.read_text(encoding="utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings], path


def test_the_reference_lists_every_public_name():
    reference = "".join(page.read_text(encoding="utf-8") for page in (ROOT / "docs/reference").glob("*.md"))
    assert sorted(re.findall(r"^::: bayeswatch\.(\w+)$", reference, re.MULTILINE)) == sorted(bw.__all__)


def test_the_manual_lists_every_operation():
    page = (ROOT / "docs/http.md").read_text(encoding="utf-8")
    assert [name for name in OPERATIONS if f"`{name}`" not in page] == []


def test_the_notebook_runs(capsys):
    cells, namespace = json.loads((ROOT / "examples/covid.ipynb").read_text(encoding="utf-8"))["cells"], {}
    for cell in (cell for cell in cells if cell["cell_type"] == "code"):
        exec("".join(cell["source"]), namespace)
        assert capsys.readouterr().out == "".join(line for output in cell["outputs"] for line in output.get("text", ()))
