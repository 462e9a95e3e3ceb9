import inspect
import re
import subprocess
import sys
from annotationlib import Format

import pytest

import bayeswatch as bw


def list_public_values():
    """Return every exported function and class by name, with the public members of the classes."""
    values = {name: getattr(bw, name) for name in bw.__all__}
    for module in bw.detectors, bw.scores, bw.independence:
        values |= {f"{module.__name__}.{name}": getattr(module, name) for name in module.__all__}
    for class_name, cls in [item for item in values.items() if inspect.isclass(item[1])]:
        for name, member in inspect.getmembers(cls):
            function = getattr(member, "fget", None) or getattr(member, "func", member)
            if not name.startswith("_") and str(getattr(function, "__module__", "")).startswith("bayeswatch."):
                values[f"{class_name}.{name}"] = member
    return values


PUBLIC_VALUES = list_public_values()


def test_importing_loads_no_heavy_library():
    code = "import sys, bayeswatch; print(*sorted({'numba', 'numpy', 'pandas', 'scipy', 'grpc'} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == ""


def test_every_public_name_has_a_docstring():
    assert [name for name, value in PUBLIC_VALUES.items() if not inspect.getdoc(value)] == []


@pytest.mark.parametrize(
    "name", [name for name, value in PUBLIC_VALUES.items() if inspect.isfunction(value) or inspect.ismethod(value)]
)
def test_a_public_function_documents_its_arguments_and_its_result(name):
    docstring = inspect.getdoc(PUBLIC_VALUES[name])
    signature = inspect.signature(PUBLIC_VALUES[name], annotation_format=Format.STRING)
    documented = {"self", *re.findall(r"^    \**(\w+):", docstring, re.MULTILINE)}
    assert [parameter for parameter in signature.parameters if parameter not in documented] == []
    assert signature.return_annotation == "None" or re.search(r"^(Return|Yield)s?\b", docstring, re.MULTILINE)
