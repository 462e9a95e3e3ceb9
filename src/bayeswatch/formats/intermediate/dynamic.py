"""Building a dynamic Bayesian network from a `NetworkSpec` that has temporal variables."""

from dataclasses import replace
from itertools import zip_longest

from bayeswatch.errors import InvalidNetwork
from bayeswatch.formats.intermediate.spec import NetworkSpec
from bayeswatch.model.annotations import Label
from bayeswatch.model.dynamic_network import DynamicNetwork, format_lagged_name, format_step_name, split_lag, split_step
from bayeswatch.model.network import Network
from bayeswatch.model.validation import ValidationErrors
from bayeswatch.rules.build import get_rule
from bayeswatch.rules.dynamic import build_dynamic_network


def build_from_temporal_spec(spec: NetworkSpec, template: Network, errors: ValidationErrors) -> DynamicNetwork:
    """Build the dynamic network from the rules of `template`, the validated network of `build_template_spec(spec)`."""
    variables = spec.variables
    transition = {variable.name: get_rule(template, variable.name) for variable in variables if variable.is_temporal}
    static = {variable.name: get_rule(template, variable.name) for variable in variables if not variable.is_temporal}
    initial_slices = [static]
    for cpd in spec.distributions:
        if cpd.step is not None:
            initial_slices += [{} for _ in range(len(initial_slices), cpd.step + 1)]
            initial_slices[cpd.step][cpd.name] = get_rule(template, format_step_name(cpd.name, cpd.step))
    try:
        return build_dynamic_network(
            errors,
            initial_slices,
            transition,
            bins={variable.name: variable.edges for variable in variables if variable.edges},
            labels=template.labels,
            description=spec.description,
            outcomes={variable.name: variable.outcome for variable in variables if variable.outcome is not None},
            unordered={variable.name for variable in variables},
        )
    except InvalidNetwork as error:
        raise InvalidNetwork(*spec.add_line_numbers(error.faults)) from None


def build_template_spec(spec: NetworkSpec) -> NetworkSpec:
    """Return the spec of a static network with a node for each distribution of `spec` and each lagged parent."""
    variables = {variable.name: replace(variable, label=Label()) for variable in spec.variables}
    template, lagged_parents = NetworkSpec(spec.get_line, list(spec.variables)), dict[str, int]()
    for variable in spec.variables:
        if split_lag(name := variable.name)[0] != name or split_step(name)[0] != name:
            raise spec.build_error(variable.location, f"{name!r} ends in a time suffix, which is reserved; rename it")
    for cpd in spec.distributions:
        parents = [format_lagged_name(parent, lag or 0) for parent, lag in zip_longest(cpd.parents, cpd.lags)]
        lagged_parents |= {parent: cpd.location for parent in parents if split_lag(parent)[1]}
        name = cpd.name if cpd.step is None or cpd.name not in variables else format_step_name(cpd.name, cpd.step)
        if name != cpd.name:
            template.variables.append(replace(variables[cpd.name], name=name))
        template.distributions.append(replace(cpd, name=name, parents=parents))
    for parent, location in lagged_parents.items():
        if (base := variables.get(split_lag(parent)[0])) is not None:
            template.variables.append(replace(base, name=parent))
            template.distributions.append(replace(base, name=parent, location=location).build_default_distribution())
    return template
