"""Validating a parse tree against the schema, with the line and key path of each violation."""

from collections.abc import Iterator
from typing import Any, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from bayeswatch.errors import FormatError, Message, suggest_name
from bayeswatch.formats.native.field_types import SchemaError, describe_mismatch
from bayeswatch.formats.native.parse_tree import KeyPath, ParseTree

_MAX_ERRORS = 1000
_EXPECTED_TYPES = {"dict_type": "a mapping", "model_type": "a mapping", "list_type": "a list"}


class SchemaValidator:
    """Collects the schema violations of one file: unknown, missing or duplicate keys, and values of the wrong type."""

    def __init__(self, tree: ParseTree) -> None:
        self._tree = tree
        self._violations: list[tuple[KeyPath, str]] = []

    def add_violation(self, path: KeyPath, message: str) -> None:
        self._violations.append((path, message))
        if len(self._violations) >= _MAX_ERRORS:
            raise self.build_error([*self.get_messages(), "the rest of the file was not checked"])

    def add_violations(self, path: KeyPath, error: SchemaError) -> None:
        for subpath, message in error.violations:
            self.add_violation((*path, *subpath), message)

    def validate_model[Model: BaseModel](self, model: type[Model], raw_value: object, path: KeyPath) -> Model | None:
        """Return `raw_value` as an instance of `model`, or record its violations under `path` and return None."""
        try:
            return model.model_validate(raw_value)
        except ValidationError as error:
            for details in error.errors(include_url=False):
                error_path = (*path, *details["loc"])
                if isinstance(cause := details.get("ctx", {}).get("error"), SchemaError):
                    self.add_violations(error_path, cause)
                else:
                    self.add_violation(error_path, _describe_error(model, details))
            return None

    def get_messages(self) -> list[str]:
        """Return a message for each violation, in the order of their lines."""
        violations = sorted(self._violations, key=lambda violation: self._tree.get_line(violation[0]))
        return [self.format_message(path, message) for path, message in violations]

    def format_message(self, path: KeyPath, message: str) -> str:
        dotted_path = "".join(f"[{key + 1}]" if isinstance(key, int) else f".{repr(key[:80])[1:-1]}" for key in path)
        return Message(t"line {self._tree.get_line(path)}: {dotted_path.removeprefix('.') or 'the file'} {message}")

    @staticmethod
    def build_error(messages: list[str]) -> FormatError:
        summary = Message(f"it has {len(messages)} errors:", *(t"\n- {message}" for message in messages))
        return FormatError(messages[0] if len(messages) == 1 else summary)


def _describe_error(model: type[BaseModel], details: ErrorDetails) -> str:
    context = details.get("ctx", {})
    match details["type"]:
        case "missing":
            return "is missing"
        case "extra_forbidden":
            *parent_keys, key = details["loc"]
            for parent_key in parent_keys:
                if parent_key in model.model_fields:
                    model = next(_iter_models(model.model_fields[str(parent_key)].annotation))
            return f"is not a key here; {suggest_name(key, model.model_fields)}"
        case "value_error":
            return str(context["error"])
        case "literal_error":
            return describe_mismatch(context["expected"], details["input"])
        case error_type if error_type in _EXPECTED_TYPES:
            return describe_mismatch(_EXPECTED_TYPES[error_type], details["input"])
    return f"is not valid: {details['msg']}"


def _iter_models(annotation: Any) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in get_args(annotation):
        yield from _iter_models(argument)
