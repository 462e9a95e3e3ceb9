"""The immutable dynamic Bayesian network, and the names of its variables in other time steps."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from bayeswatch.array_types import FloatArray
from bayeswatch.caching import cached_property
from bayeswatch.errors import InvalidEvidence, InvalidNetwork, suggest_name
from bayeswatch.formatting import Drawable
from bayeswatch.model.annotations import Label, Quantity
from bayeswatch.model.convergence import Convergence
from bayeswatch.model.graph import Graph
from bayeswatch.model.network import Network
from bayeswatch.model.node import Node

_LAGGED_NAME = re.compile(r"(.+)\[t-([1-9][0-9]{0,8})]", re.DOTALL)
_STEP_NAME = re.compile(r"(.+)\[(0|[1-9][0-9]{0,8})]", re.DOTALL)


def format_lagged_name(name: str, lag: int) -> str:
    return f"{name}[t-{lag}]" if lag else name


def split_lag(parent: str) -> tuple[str, int]:
    """Return ("rain", 1) for "rain[t-1]", and ("rain", 0) for "rain"."""
    match = _LAGGED_NAME.fullmatch(parent)
    return (match[1], int(match[2])) if match else (parent, 0)


def format_step_name(name: str, step: int) -> str:
    return f"{name}[{step}]"


def split_step(name: str) -> tuple[str, int | None]:
    """Return ("rain", 0) for "rain[0]", and ("rain", None) for "rain"."""
    match = _STEP_NAME.fullmatch(name)
    return (match[1], int(match[2])) if match else (name, None)


def get_base_name(name: str) -> str:
    return split_lag(split_step(name)[0])[0]


def get_max_lag(parents: Iterable[str]) -> int:
    """Return the largest lag in names such as "rain[t-2]"."""
    return max((split_lag(parent)[1] for parent in parents), default=0)


def rename_node(node: Node, name: str, parents: Sequence[str]) -> Node:
    """Return a renamed copy. A rule refers to parents by name, so it is kept only if their names do not change."""
    rule = node.rule if tuple(parents) == node.parents else None
    return replace(node, variable=replace(node.variable, name=name), parents=tuple(parents), rule=rule)


class DynamicNetwork(Drawable):
    """A dynamic Bayesian network (DBN): time-varying variables, and static ones. It is immutable.

    Create one with `dynamic`, `load`, `fit` or `learn`.

    Args:
        template: A network with each distribution once. In it, "rain" has the transition CPD, "rain[0]" the CPD of an
            initial step, and "rain[t-1]" is a placeholder root.
        static: The variables that keep one value throughout a sequence.
    """

    def __init__(self, template: Network, static: Iterable[str] = ()) -> None:
        self.template = template
        """A static network with each distribution once."""
        self.variables = tuple(name for name in template.variables if get_base_name(name) == name)
        """The names of the static and the time-varying variables."""
        static_names = set(static)
        self.static = tuple(name for name in self.variables if name in static_names)
        """The variables that keep one value throughout a sequence."""
        self.changing = tuple(name for name in self.variables if name not in static_names)
        """The time-varying variables."""
        self._initial_steps: dict[str, list[int]] = {name: [] for name in self.variables}
        for name, step in map(split_step, template.variables):
            if step is not None:
                self._initial_steps[name].append(step)
        self.lag = get_max_lag(template.variables)
        """The largest lag of a parent, which is the Markov order."""
        start_steps = {0, 1, *(get_max_lag(template.parents(name)) for name in self.changing)}
        start_steps |= {step + offset for steps in self._initial_steps.values() for step in steps for offset in (0, 1)}
        self.regime_start_steps = tuple(sorted(start_steps))
        """The steps at which the CPDs may change. They are constant from the last one on."""

    @property
    def continuous(self) -> tuple[str, ...]:
        """The names of the continuous variables."""
        return tuple(name for name in self.variables if not self.states(name))

    @property
    def description(self) -> str:
        """Free text about the network."""
        return self.template.description

    @property
    def labels(self) -> Mapping[str, Label]:
        """The title, description and position of the variables that have any."""
        return self.template.labels

    @property
    def quantities(self) -> Mapping[str, Quantity]:
        """Weighted sums of posteriors, by name."""
        return self.template.quantities

    @property
    def repairs(self) -> tuple[str, ...]:
        """A description of each change that `load(repair=True)` made to an invalid file."""
        return self.template.repairs

    @property
    def convergence(self) -> Convergence | None:
        """The report of the EM run that fitted this network, or None."""
        return self.template.convergence

    @cached_property
    def forward_interface(self) -> tuple[str, ...]:
        """The static variables, and those with a child in a later step."""
        members = {*self.static, *(name for name, lag in map(split_lag, self.template.variables) if lag)}
        return tuple(name for name in self.variables if name in members)

    @cached_property
    def graph(self) -> Graph:
        """The graph of the transition model, over the variables and the lagged parents, such as "rain[t-1]"."""
        lagged_parents = [parent for name in self.changing for parent in self.parents(name) if split_lag(parent)[1]]
        return self.template.graph.subgraph([*self.variables, *lagged_parents])

    @cached_property
    def first_step(self) -> Network:
        """The static network of step 0, with the static variables."""
        nodes = (self.node(name, 0) for name in self.variables)
        return Network(nodes, description=self.description, labels=self.labels, quantities=self.quantities)

    def get_template_name(self, name: str, step: int | None = None) -> str:
        """Find the node of `template` that holds a variable's distribution.

        Args:
            name: The variable's name.
            step: The time step, or None for the transition model.

        Returns:
            A name such as "rain" or "rain[0]".

        Raises:
            InvalidEvidence: There is no such variable.
        """
        if not isinstance(name, str) or name not in self._initial_steps:
            raise InvalidEvidence(f"there is no variable {name!r}; {suggest_name(name, self.variables)}")
        initial_steps = self._initial_steps[name]
        if step is None or (step not in initial_steps and step >= get_max_lag(self.template.parents(name))):
            return name
        return format_step_name(name, max(initial_step for initial_step in initial_steps if initial_step <= step))

    def get_initial_names(self, name: str) -> list[str]:
        """Find the nodes of `template` that hold a variable's CPDs for the initial steps.

        Args:
            name: The variable's name.

        Returns:
            Names such as "rain[0]".
        """
        return [format_step_name(name, step) for step in self._initial_steps.get(name, ())]

    def node(self, name: str, step: int | None = None) -> Node:
        """Look up a variable's distribution at a time step.

        Args:
            name: The variable's name.
            step: The time step, or None for the transition model.

        Returns:
            A node, with parents such as "rain[t-1]".

        Raises:
            InvalidEvidence: There is no such variable.
        """
        node = self.template.node(self.get_template_name(name, step))
        return node if node.variable.name == name else rename_node(node, name, node.parents)

    def states(self, name: str) -> tuple[str, ...]:
        """Look up a variable's states.

        Args:
            name: The variable's name.

        Returns:
            The state names in order. A continuous variable has none.

        Raises:
            InvalidEvidence: There is no such variable.
        """
        return self.node(name).variable.states

    def parents(self, name: str, step: int | None = None) -> tuple[str, ...]:
        """Look up a variable's parents at a time step.

        Args:
            name: The variable's name.
            step: The time step, or None for the transition model.

        Returns:
            Names such as "season" and "rain[t-1]", in the order of the CPT's axes.

        Raises:
            InvalidEvidence: There is no such variable.
        """
        return self.node(name, step).parents

    def table(self, name: str, step: int | None = None) -> FloatArray:
        """Return a discrete variable's CPT at a time step.

        Args:
            name: The variable's name.
            step: The time step, or None for the transition model.

        Returns:
            P(variable | parents), shaped `(*parent states, states)`.

        Raises:
            InvalidEvidence: There is no such variable, or it is continuous.
        """
        return self.template.table(self.get_template_name(name, step))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, DynamicNetwork) and (self.static, self.template) == (other.static, other.template)

    def __hash__(self) -> int:
        return hash(self.variables)

    def __repr__(self) -> str:
        counts = f"{len(self.changing)} changing and {len(self.static)} static variables, {len(self.graph.arcs)} arcs"
        return f"<DynamicNetwork: {counts}, lag {self.lag}>"


def validate_dynamic_network(dbn: DynamicNetwork) -> DynamicNetwork:
    if isinstance(dbn, Network):
        raise InvalidNetwork("expected a dynamic network, and this one has no steps; use query or predict")
    if not isinstance(dbn, DynamicNetwork):
        raise InvalidNetwork(f"expected a dynamic network, from dynamic() or load(), got {type(dbn).__name__}")
    return dbn
