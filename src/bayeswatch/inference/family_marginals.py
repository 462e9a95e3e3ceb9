"""Prior family marginals of a network whose CPTs are still being solved."""

from bayeswatch.array_types import FloatArray
from bayeswatch.engine.execution import compute_family_posterior
from bayeswatch.inference.compiled_network import CompiledNetwork
from bayeswatch.inference.evidence import NO_LIKELIHOODS
from bayeswatch.model.network import Network


class FamilyMarginals:
    """A private copy of a network's CPTs. Without evidence, plans do not depend on the CPT values."""

    def __init__(self, net: Network) -> None:
        self._network = CompiledNetwork(net)

    def compute_marginal(self, name: str) -> FloatArray:
        """Return P(parents, variable), in the shape of the variable's CPT."""
        network, flags = self._network, self._network.create_flags()
        index = network.indices[name]
        return compute_family_posterior(network.planner, index, flags, network.unobserved_codes, NO_LIKELIHOODS)

    def replace_table(self, name: str, table: FloatArray) -> None:
        tables = self._network.tables
        start = tables.table_offsets[self._network.indices[name]]
        tables.values[start : start + table.size] = table.ravel()
