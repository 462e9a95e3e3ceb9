"""The response model of each operation. Docstrings of models and fields become the OpenAPI description."""

from dataclasses import dataclass
from functools import cache
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, TypeAdapter

from bayeswatch.model.distributions.base import NodeKind
from bayeswatch.model.variable import Variable
from bayeswatch.operations.operation import Operation
from bayeswatch.service.api.requests import JsonScalar
lazy from bayeswatch.analysis.sensitivity.analysis import ParameterChanges


class ResponseModel(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True)


class FlaggedReadingResponse(ResponseModel):
    position: int
    value: float
    time: float | str | None


class UndecidedDetectorResponse(ResponseModel):
    kind: str
    needs: int
    reason: str


class VerdictResponse(ResponseModel):
    """A monitor's verdict on a series."""

    anomalous: bool | None
    low: float | None
    high: float | None
    readings: int
    flagged: list[int]
    latest: FlaggedReadingResponse | None
    fired: list[str]
    quiet: list[str]
    undecided: list[UndecidedDetectorResponse]
    fitted: dict[str, float]
    conflicting_finding: str | None = None
    """The abnormal finding that a normal verdict did not overrule."""
    sentence: str


class ContinuousResponse(ResponseModel):
    mean: float
    sd: float
    quantiles: dict[str, float]
    components: list[Any] | None = None


class PosteriorsResponse(ResponseModel):
    posteriors: dict[str, dict[str, float]]
    """The probability of each state of each discrete target."""
    continuous: dict[str, ContinuousResponse]
    """The continuous targets and utilities."""
    anomalies: dict[str, VerdictResponse]


class QueryResponse(PosteriorsResponse):
    targets: list[str]
    quantities: dict[str, float]
    log_evidence: float | None
    diagnostics: dict[str, Any]
    """The method, whether it is approximate, and if so its error estimates or convergence status."""


class CauseResponse(ResponseModel):
    variable: str
    benefit: float
    from_state: str | float
    to_state: str | float
    observed: bool
    before: float
    after: float
    sentence: str


class ExplainedTarget(ResponseModel):
    state: str
    """The state to which the effects refer."""
    outcome: str
    """The state to which the causes refer."""
    effects: dict[str, float]
    """Per variable that moved, largest magnitude first."""
    causes: list[CauseResponse]


class MoveResponse(ResponseModel):
    variable: str
    from_state: str | float
    to_state: str | float
    observed: bool
    after: list[float]
    """For each of `targets` in turn, its probabilities or its mean after the move."""
    continuous: dict[str, ContinuousResponse]
    """With `components`, each continuous target after the move."""


class ExplainResponse(PosteriorsResponse):
    targets: dict[str, ExplainedTarget]
    contradictory: list[str]
    """The variables that did not move because the rest of the evidence rules it out."""
    moves: list[MoveResponse]
    """A variable whose states have no direction has one for each of its other states."""
    fallback_moves: list[MoveResponse]
    """On request: new findings on hidden variables, each from and to its state."""
    variables: list[str]
    """With `moves`, every variable of the network."""


# A dataclass, since thousands of Pydantic models would keep the garbage collector busy.
@dataclass(slots=True)
class PolicyChoice:
    when: list[str]
    choose: str


class PolicyResponse(ResponseModel):
    sees: list[str]
    choices: list[PolicyChoice]


class DecideResponse(ResponseModel):
    expected_utility: float
    next: str | None
    """The first decision that is still open."""
    best: str | None
    options: dict[str, float]
    """The expected utility of each option of that decision."""
    policy: dict[str, PolicyResponse]


class TableResponse(ResponseModel):
    columns: dict[str, list[JsonScalar | None]]
    """For posteriors, `v=state` per state of a discrete target, and `v.mean` and `v.sd` for a continuous one."""


class NumericTableResponse(ResponseModel):
    """A `TableResponse` of numbers only, which is parsed in a third of the time."""

    columns: dict[str, list[float | None]]


class VariableOutline(ResponseModel):
    name: str
    kind: NodeKind
    states: list[str]
    parents: list[str]
    """In a dynamic network, those of the transition model, such as `rain[t-1]`."""
    changes: bool
    """Whether it has a value of its own at each step of a dynamic network."""
    edges: list[float | Literal["-inf", "inf"]] | None
    """The edges of its bins."""
    title: str
    description: str
    position: tuple[float, float] | None
    monitor: str | None

    def to_variable(self) -> Variable:
        return Variable(self.name, tuple(self.states), None if self.edges is None else tuple(map(float, self.edges)))


class NetworkOutline(ResponseModel):
    kind: Literal["static", "decision", "dynamic"]
    description: str
    quantities: list[str]
    variables: list[VariableOutline]
    rules: str | None
    """The whole network in English, if it was requested."""


@dataclass(slots=True)
class TableRow:
    given: list[str]
    """A state of each parent."""
    values: list[float]


class TableSlice(ResponseModel):
    columns: list[str]
    total_rows: int
    rows: list[TableRow]


class VariableDetail(VariableOutline):
    rule: str
    """In English."""
    table: TableSlice | None
    """null for a continuous variable, a decision, or a factorised CPD that is too large for one table."""


class CreatedResponse(ResponseModel):
    id: str
    """Anyone who has it can query and delete the network."""


class HealthResponse(ResponseModel):
    status: Literal["serving", "not serving"]


class ErrorBody(ResponseModel):
    kind: str
    """The class of the error in the Python library."""
    message: str
    details: list[str]
    """The errors in a network, or the variables whose evidence conflicts."""


class ErrorResponse(ResponseModel):
    error: ErrorBody


_RESPONSE_MODELS: dict[str, Any] = {"query": QueryResponse, "explain": ExplainResponse, "decide": DecideResponse}
_RESPONSE_MODELS |= dict.fromkeys(("predict", "impute", "log_likelihood", "sample", "track"), TableResponse)


@cache
def build_response_adapter(operation: Operation) -> TypeAdapter[Any]:
    """Return the adapter of the operation's response, which by default is the serialised form of its result class."""
    response_type = _RESPONSE_MODELS.get(operation.name, operation.signature.return_annotation)
    if operation.name == "sensitivity":
        response_type |= ParameterChanges
    if operation.name in ("joint", "sensitivity"):
        response_type |= dict[str, Any]  # The summary.
    return TypeAdapter(response_type)
