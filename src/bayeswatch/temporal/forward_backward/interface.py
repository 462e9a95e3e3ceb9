"""The variables of one time slice of a component, indexed for the engine, and the messages between slices."""

import math
from collections.abc import Iterable

import numpy as np

from bayeswatch.array_types import CodeArray, FloatArray, IntArray
from bayeswatch.caching import cached_property
from bayeswatch.engine.factor_tables import HARD_EVIDENCE, SOFT_EVIDENCE, UNOBSERVED
from bayeswatch.temporal.compiled_network import CompiledDBN, Component, LaggedVariable
from bayeswatch.temporal.forward_backward.emissions import GaussianEmission, LeafCPD
from bayeswatch.temporal.forward_backward.joint_states import encode_joint_states, enumerate_joint_states


class SliceInterface:
    """A step receives a message over the `incoming` slots and sends one over the `outgoing` slots, both of one `shape`.

    The engine's variables are the slots in `indices`, and then a dummy child for each message. A dummy child has one
    state: its table weights its parents' joint states, and its family marginal is their joint posterior. A continuous
    variable is a dummy child too, whose table is its density.
    """

    def __init__(self, compiled: CompiledDBN, component: Component, maximises: bool) -> None:
        self.compiled, self.component, self.maximises = compiled, component, maximises
        cardinalities, observed = compiled.cardinalities, component.observed
        self.incoming = compiled.get_interface(component, component.targets if maximises else ())
        self.outgoing = [slot.in_previous_step for slot in self.incoming]
        self.shape = [cardinalities[slot.variable] for slot in self.incoming]
        initial = np.zeros(self.shape)
        initial[tuple(0 if slot.lag else slice(None) for slot in self.incoming)] = 1
        self.size, self.initial = math.prod(self.shape), initial.ravel()
        """The message to the first step: lagged variables are in their first state, and static ones are free."""
        self.log_initial = np.where(self.initial, 0, -np.inf)
        continuous = (cpd for cpd in compiled.get_component_cpds(component) if not cardinalities[cpd.variable])
        self.emissions = {cpd: GaussianEmission(cpd, observed) for cpd in continuous}
        self.interface_targets = [target for target in component.targets if (target, 0) in self.outgoing]
        """The targets that are in the messages."""

        parents = (slot for slot in compiled.get_parents(component) if cardinalities[slot.variable])
        used = {*parents, *self.incoming, *(LaggedVariable(variable, 0) for variable in component.members)}
        slots = sorted(used, key=lambda slot: (slot.lag > 0, slot))
        self.indices = {slot: index for index, slot in enumerate(slots)}
        self.incoming_child, self.outgoing_child = len(slots), len(slots) + 1
        self.evidence_variables = [slot for slot in slots if self._takes_evidence(slot)]
        # A leaf with missing values gets an extra last state, "missing", of weight 1. It then always has hard evidence,
        # and is never maximised over.
        padded = compiled.get_leaves(component) - observed
        self.cardinalities = [cardinalities[slot.variable] or 1 for slot in slots] + [1, 1]
        self.flags = np.zeros(len(self.cardinalities), np.uint8)
        for slot in self.evidence_variables:
            is_padded = slot.variable in padded
            self.flags[self.indices[slot]] = HARD_EVIDENCE if is_padded or slot.variable in observed else SOFT_EVIDENCE
            self.cardinalities[self.indices[slot]] += is_padded

    def get_index(self, variable: int) -> int:
        """Return the engine's index for `variable` at the current step."""
        return self.indices[LaggedVariable(variable, 0)]

    def has_parents_in_message(self, leaves: Iterable[LeafCPD]) -> bool:
        """Return whether all hidden parents of `leaves` are in the outgoing message."""
        return set(self.outgoing).issuperset(slot for leaf in leaves for slot in leaf.hidden_parents)

    def to_engine_codes(self, observed_codes: Iterable[CodeArray], count: int) -> CodeArray:
        """Convert a row of `count` codes per evidence variable to a row per variable of the engine."""
        codes = self._missing_codes.repeat(count, axis=1)
        for slot, row in zip(self.evidence_variables, observed_codes, strict=True):
            np.copyto(codes[self.indices[slot]], row, where=row != UNOBSERVED)
        return codes

    def to_engine_likelihoods(self, likelihoods: FloatArray) -> FloatArray:
        """Select the component's soft evidence, in the order of the engine's variables."""
        return likelihoods[self._state_indices] if len(likelihoods) else likelihoods

    @cached_property
    def states(self) -> dict[LaggedVariable, CodeArray]:
        """The state of each outgoing slot in each cell of a message."""
        return dict(zip(self.outgoing, enumerate_joint_states(self.shape), strict=True))

    @cached_property
    def leaves(self) -> list[LeafCPD]:
        """The emissions, and the CPDs of the discrete targets that are not in the messages."""
        cpds = (cpd for cpd in self.compiled.get_component_cpds(self.component) if cpd not in self.emissions)
        targets, observed = set(self.component.targets).difference(self.interface_targets), self.component.observed
        return [*self.emissions.values(), *(LeafCPD(cpd, observed) for cpd in cpds if cpd.variable in targets)]

    @cached_property
    def determines_targets(self) -> bool:
        """Whether the messages give every target: each is in them, or has no children and has its parents in them."""
        parents = {slot.variable for slot in self.compiled.get_parents(self.component)}
        internal_targets = parents.intersection(self.component.targets)
        return internal_targets.issubset(self.interface_targets) and self.has_parents_in_message(self.leaves)

    @cached_property
    def leaf_rows(self) -> dict[LeafCPD, IntArray]:
        """For each leaf whose hidden parents are outgoing, their joint state in each cell of a message."""
        leaves = self.leaves if self.determines_targets else self.emissions.values()
        states = {leaf: [self.states[slot] for slot in leaf.hidden_parents] for leaf in leaves}
        return {leaf: encode_joint_states(states[leaf], leaf.shape, self.size) for leaf in leaves}

    @cached_property
    def _missing_codes(self) -> CodeArray:
        """The engine's codes for a step at which every value is missing."""
        last_states = np.array(self.cardinalities, np.int32) - 1
        return np.where((self.flags == HARD_EVIDENCE) | (last_states == 0), last_states, UNOBSERVED)[:, None]

    @cached_property
    def _state_indices(self) -> IntArray:
        """The indices of the members' states among those of all variables."""
        offsets, count = self.compiled.state_offsets, len(self.compiled.variables)
        return np.concatenate([np.arange(offsets[v], offsets[v + 1]) for v in self.component.members if v < count])

    def _takes_evidence(self, slot: LaggedVariable) -> bool:
        """Evidence from an earlier step is part of the message, unless its variable is observed at every step."""
        variable = slot.variable
        if variable >= len(self.compiled.variables) or not self.compiled.cardinalities[variable]:
            return False
        return variable in self.component.observed or not (slot.lag or variable in self.component.unobserved)
