"""The immutable Bayesian network, and its validation."""

from collections.abc import Callable, Iterable, Mapping
from copy import copy
from functools import partial
from typing import Any

import numpy as np

from bayeswatch import limits
from bayeswatch.array_types import FloatArray
from bayeswatch.errors import Call, InvalidEvidence, InvalidNetwork, TooComplex, suggest_name
from bayeswatch.formatting import Drawable, format_count
from bayeswatch.model.annotations import Label, Quantity, validate_labels, validate_quantity
from bayeswatch.model.convergence import Convergence
from bayeswatch.model.distributions.base import MissingDistribution, NodeKind
from bayeswatch.model.graph import Graph
from bayeswatch.model.monitor import Monitor
from bayeswatch.model.node import Node
from bayeswatch.model.state_order import describe_ambiguity, find_monitor_states
from bayeswatch.model.validation import ValidationErrors, validate_variable
from bayeswatch.model.variable import Variable, to_variable_name


class Network(Drawable):
    """A Bayesian network or influence diagram: variables, their distributions and their monitors.

    It is immutable, so threads can share it. Create one with `build`, `load`, `example`, `fit` or `learn`. Two networks
    are equal if their variables, parameters, monitors and quantities are.

    Args:
        nodes: Each variable with its parents and distribution.
        monitors: The monitor of each variable that has one.
        description: Free text about the network.
        labels: The title, description and position of variables.
        quantities: Weighted sums of posteriors, by name.
        errors: The errors that a reader or builder has already found, to be raised together with any found here.
        convergence: The report of the EM run that fitted the parameters.

    Raises:
        InvalidNetwork: The graph has a cycle, or a distribution, label, quantity or monitor is invalid.
        TooComplex: The network is above `limits.MAX_VARIABLES` or `limits.MAX_NETWORK_CELLS`.
    """

    def __init__(
        self,
        nodes: Iterable[Node],
        monitors: Mapping[str, Monitor] | None = None,
        *,
        description: str = "",
        labels: Mapping[str, Label] | None = None,
        quantities: Mapping[str, Quantity] | None = None,
        errors: ValidationErrors | None = None,
        convergence: Convergence | None = None,
    ) -> None:
        nodes, errors = tuple(nodes), errors or ValidationErrors()
        check_network_size(len(nodes), sum(array.size for node in nodes for array in node.distribution.arrays))
        variables = {node.variable.name: node.variable for node in nodes}
        if not nodes and not errors.messages:
            errors.add("the network has no variables")
        arcs = ((parent, node.variable.name) for node in nodes for parent in node.parents)
        try:
            self._graph = Graph((node.variable.name for node in nodes), arcs)
        except InvalidNetwork as error:
            errors.messages += error.faults
        self._continuous, self._decisions, self._utilities = (
            tuple(node.variable.name for node in nodes if node.distribution.kind is kind)
            for kind in (NodeKind.CONTINUOUS, NodeKind.DECISION, NodeKind.UTILITY)
        )
        if self._continuous or self._utilities:
            _validate_parent_kinds(nodes, set(self._continuous), set(self._utilities), errors)
        self._nodes = frozendict({node.variable.name: _validate_node(node, variables, errors) for node in nodes})
        self._labels = frozendict(validate_labels(labels, variables, errors) if labels else {})
        self._quantities = frozendict(_validate_quantities(quantities, self._nodes, errors) if quantities else {})
        self._monitors = frozendict(monitors or {})
        for name, monitor in self._monitors.items():
            _validate_monitor(name, monitor, variables, errors)
        errors.raise_if_any()
        self._description, self._convergence, self._repairs = description, convergence, tuple(errors.repairs)
        self._derived: dict[Callable[[Network], Any], Any] = {}

    @property
    def variables(self) -> tuple[str, ...]:
        """The names of all nodes, in declaration order."""
        return self._graph.nodes

    @property
    def continuous(self) -> tuple[str, ...]:
        """The names of the continuous variables."""
        return self._continuous

    @property
    def decisions(self) -> tuple[str, ...]:
        """The names of the decision nodes."""
        return self._decisions

    @property
    def utilities(self) -> tuple[str, ...]:
        """The names of the utility nodes."""
        return self._utilities

    @property
    def graph(self) -> Graph:
        """The directed acyclic graph."""
        return self._graph

    @property
    def nodes(self) -> Mapping[str, Node]:
        """Each variable with its parents and distribution, by name."""
        return self._nodes

    @property
    def monitors(self) -> Mapping[str, Monitor]:
        """The monitor of each variable that has one."""
        return self._monitors

    @property
    def description(self) -> str:
        """Free text about the network."""
        return self._description

    @property
    def labels(self) -> Mapping[str, Label]:
        """The title, description and position of the variables that have any."""
        return self._labels

    @property
    def quantities(self) -> Mapping[str, Quantity]:
        """Weighted sums of posteriors, which an answer reports by name."""
        return self._quantities

    @property
    def repairs(self) -> tuple[str, ...]:
        """A description of each change that `load(repair=True)` made to an invalid file."""
        return self._repairs

    @property
    def convergence(self) -> Convergence | None:
        """The report of the EM run that fitted this network, or None. It is not saved."""
        return self._convergence

    def node(self, name: str) -> Node:
        """Look up a variable with its parents and distribution.

        Args:
            name: The variable's name.

        Returns:
            Its node.

        Raises:
            InvalidEvidence: There is no such variable.
        """
        if not (isinstance(name, str) or isinstance(name := to_variable_name(name), str)) or name not in self._nodes:
            raise InvalidEvidence(f"there is no variable {name!r}; {suggest_name(name, self._nodes)}")
        return self._nodes[name]

    def states(self, name: str) -> tuple[str, ...]:
        """Look up a variable's states.

        Args:
            name: The variable's name.

        Returns:
            The state names in order. A continuous variable or a utility has none.

        Raises:
            InvalidEvidence: There is no such variable.
        """
        return self.node(name).variable.states

    def parents(self, name: str) -> tuple[str, ...]:
        """Look up a variable's parents.

        Args:
            name: The variable's name.

        Returns:
            The parents' names, in the order of the CPT's axes.

        Raises:
            InvalidEvidence: There is no such variable.
        """
        return self.node(name).parents

    def table(self, name: str) -> FloatArray:
        """Return a discrete variable's conditional probability table (CPT).

        Args:
            name: The variable's name.

        Returns:
            P(variable | parents), shaped `(*parent states, states)`.

        Raises:
            InvalidEvidence: There is no such variable, or it is continuous, a decision or a utility.
            TooComplex: The variable has a factorised CPD whose CPT is above `limits.MAX_TABLE_CELLS`.
        """
        node = self.node(name)
        if node.kind != NodeKind.DISCRETE:
            kind = node.kind if node.kind == NodeKind.CONTINUOUS else f"a {node.kind}"
            raise InvalidEvidence(f"{name!r} is {kind}, so it has no table of probabilities")
        return node.to_table([len(self.states(member)) for member in (*node.parents, name)])

    def with_nodes(self, nodes: Iterable[Node], convergence: Convergence | None = None) -> Network:
        """Return a copy in which `nodes` replace the nodes of the same names. Other names are added.

        No `dependency` rule is solved again, so replace it too, without its rule, if its ancestors change.

        Args:
            nodes: The new nodes.
            convergence: The report of the EM run that fitted them.

        Returns:
            The edited network.

        Raises:
            InvalidNetwork: The result would be invalid.
        """
        replacements = {node.variable.name: node for node in nodes}
        previous = {name: _get_structure(self._nodes[name]) for name in replacements if name in self._nodes}
        if any(_get_structure(node) != previous.get(name) for name, node in replacements.items()):
            create = partial(Network, description=self._description, labels=self._labels, quantities=self._quantities)
            return create((self._nodes | replacements).values(), self._monitors, convergence=convergence)
        # Only parameters change, so the graph and the other nodes are not validated again.
        errors, edited = ValidationErrors(), copy(self)
        variables = {parent: self._nodes[parent].variable for node in replacements.values() for parent in node.parents}
        edited._nodes |= {name: _validate_node(node, variables, errors) for name, node in replacements.items()}
        edited._convergence, edited._repairs = convergence, ()
        errors.raise_if_any()
        return edited

    def get_derived[Derived](self, derive: Callable[[Network], Derived]) -> Derived:
        """Compute a value once per network, and cache it for the network's lifetime.

        Args:
            derive: A function of the network, which is also the cache key.

        Returns:
            `derive(self)`.
        """
        try:
            value: Derived = self._derived[derive]
        except KeyError:
            value = self._derived.setdefault(derive, derive(self))
        return value

    def __getstate__(self) -> dict[str, object]:
        """Omit the cached derived values from copies and pickles."""
        return {**self.__dict__, "_derived": {}}

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Network) or self.variables != other.variables:
            return False
        are_same_nodes = map(_is_same_node, self._nodes.values(), other._nodes.values(), strict=True)
        return (self._monitors, self._quantities) == (other._monitors, other._quantities) and all(are_same_nodes)

    def __hash__(self) -> int:
        return hash(self.variables)

    def __repr__(self) -> str:
        sizes = {"variable": len(self._nodes), "arc": len(self._graph.arcs), "monitor": len(self._monitors)}
        return f"<Network: {', '.join(format_count(size, noun) for noun, size in sizes.items())}>"


def validate_network(net: Network) -> Network:
    """Return `net`, or raise `InvalidNetwork` if it is not a static network."""
    if not isinstance(net, Network):
        if hasattr(net, "regime_start_steps"):  # DynamicNetwork imports this module.
            raise InvalidNetwork(
                t"this is a dynamic network; filter it with {Call('track()')}, sample it with "
                t"{Call('sample_sequences()')}, or convert it to a static network with {Call('unroll()')}"
            )
        raise InvalidNetwork(f"expected a Network, from build() or load(), got {type(net).__name__}")
    return net


def check_network_size(variable_count: int, cell_count: int) -> None:
    if variable_count > limits.MAX_VARIABLES or cell_count > limits.MAX_NETWORK_CELLS:
        size = f"the network has {variable_count:,} variables and at least {cell_count:,} table cells"
        raise TooComplex(f"{size}; the limits are {limits.MAX_VARIABLES:,} and {limits.MAX_NETWORK_CELLS:,}")


def _validate_parent_kinds(
    nodes: Iterable[Node], continuous: set[str], utilities: set[str], errors: ValidationErrors
) -> None:
    for node in nodes:
        name = node.variable.name
        for parent in node.parents:
            if parent in utilities:
                errors.add(f"{name!r} depends on the utility {parent!r}, but a utility can have no children")
            elif parent in continuous and (node.variable.states or node.kind == NodeKind.UTILITY):
                problem = f"the continuous {parent!r}, as only a continuous variable can"
                hint = f"bin {parent!r}: make it discrete, and give its edges in bins"
                errors.add(f"{name!r} cannot depend on {problem}; {hint}")


def _validate_node(node: Node, variables: Mapping[str, Variable], errors: ValidationErrors) -> Node:
    """Return the node with an immutable copy of its distribution."""
    variable, distribution = node.variable, node.distribution
    is_placeholder = isinstance(distribution, MissingDistribution) and bool(errors.messages)
    is_discrete = bool(variable.states) if is_placeholder else node.kind in (NodeKind.DISCRETE, NodeKind.DECISION)
    validate_variable(variable, errors, is_discrete)
    parents = [variables[parent] for parent in node.parents if parent in variables]
    # Unknown parents, and continuous parents of other kinds of node, are reported with the graph.
    accepts_parents = node.kind == NodeKind.CONTINUOUS or all(parent.states for parent in parents)
    if len(parents) < len(node.parents) or not accepts_parents:
        return node
    return Node(variable, node.parents, distribution.validate(variable, parents, errors), node.rule)


def _validate_quantities(
    quantities: Mapping[str, Quantity], nodes: Mapping[str, Node], errors: ValidationErrors
) -> dict[str, Quantity]:
    with_posterior = {name: node.variable for name, node in nodes.items() if node.kind != NodeKind.UTILITY}
    return {name: validate_quantity(name, terms, with_posterior, errors) for name, terms in quantities.items()}


def _validate_monitor(name: str, monitor: Monitor, variables: Mapping[str, Variable], errors: ValidationErrors) -> None:
    if name not in variables:
        errors.add(f"a monitor watches {errors.describe_unknown_variable(name, variables)}")
    elif not isinstance(monitor, Monitor):
        errors.add(f"the monitor of {name!r} must be a Monitor, got {type(monitor).__name__}")
    elif len(variables[name].states) < 2:
        errors.add(f"{name!r} has a monitor, so it needs a state for anomalous and one for normal")
    elif find_monitor_states(variable := variables[name], monitor.anomalous_state) is None:
        if monitor.anomalous_state is None:
            hint = "give the monitor's anomalous_state, the state that an anomaly means"
            errors.add(f"{name!r} has a monitor, but {describe_ambiguity(variable)}; {hint}")
        else:
            reason = variable.describe_unknown_state(monitor.anomalous_state)
            errors.add(f"the monitor's anomalous_state is invalid: {reason}")


def _get_structure(node: Node) -> object:
    """Return everything about a node except its parameters and its rule."""
    return node.variable, node.parents, node.kind, [factor.inputs for factor in node.distribution.factors]


def _is_same_node(first: Node, second: Node) -> bool:
    if _get_structure(first) != _get_structure(second) or first.distribution.family != second.distribution.family:
        return False
    return all(map(np.array_equal, first.distribution.arrays, second.distribution.arrays, strict=True))
