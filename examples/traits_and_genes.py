"""Seven traits of a crop and thousands of genes: which genes matter, and how the traits act on each other.

The study follows Scutari and others, "Multiple quantitative trait analysis using Bayesian networks" (Genetics, 2014).
The plants here are sampled from a synthetic model, so that the result can be compared with it.

    python examples/traits_and_genes.py [GENES [FOLDS]]
"""

import sys
from itertools import pairwise

import numpy as np
import pandas as pd

import bayeswatch as bw

PLANT_COUNT = 721
TRAIT_TIERS = [["flowering", "height"], ["rust_in_glasshouse", "rust_in_field", "mildew", "blight"], ["yield"]]
TRAITS = [trait for stage in TRAIT_TIERS for trait in stage]
TRUE_PARAMETERS = {
    # A trait's intercept, its sd, and the slope of each parent. A gene counts copies of an allele: 0, 1 or 2.
    "flowering": (30, 1.5, {"g10": 1.2, "g50": -1.0}),
    "height": (40, 3.0, {"flowering": 1.0, "g10": 1.8, "g90": 2.5, "g130": -2.5}),
    "rust_in_glasshouse": (3, 0.5, {"g170": 0.4, "g210": -0.35}),
    "rust_in_field": (1, 0.5, {"rust_in_glasshouse": 0.6, "g250": 0.35}),
    "mildew": (2, 0.5, {"g290": 0.4, "g330": 0.35}),
    "blight": (-6, 0.6, {"height": 0.13, "g370": 0.4}),
    "yield": (0, 0.4, {"height": 0.13, "blight": -0.3, "rust_in_field": -0.25, "g410": 0.3}),
}


def generate_plants(gene_count, seed=0):
    """Sample the plants. Genes form linkage blocks of ten, in which each usually has the previous gene's allele."""
    rng = np.random.default_rng(seed)
    alleles = rng.random((gene_count, 2, PLANT_COUNT)) < 0.4
    for gene in np.flatnonzero(np.arange(gene_count) % 10):
        alleles[gene] = np.where(rng.random((2, PLANT_COUNT)) < 0.7, alleles[gene - 1], alleles[gene])
    columns = {f"g{number}": copies for number, copies in enumerate(alleles.sum(axis=1, dtype=float))}
    for trait, (intercept, sd, slopes) in TRUE_PARAMETERS.items():
        columns[trait] = rng.normal(intercept + sum(slope * columns[cause] for cause, slope in slopes.items()), sd)
    return pd.DataFrame(columns)


def learn_graph(frame):
    """Select the genes adjacent to any trait, and learn a graph over them. Genes precede traits, and yield is last."""
    data = bw.Dataset.read(frame, continuous=frame.columns)
    neighbours = {name for trait in TRAITS for name in bw.neighbours(data, trait, alpha=0.5 / frame.shape[1])}
    genes = sorted(neighbours - set(TRAITS))
    return bw.learn_structure(data.select([*genes, *TRAITS]), tiers=[genes, *TRAIT_TIERS])


def get_genes(graph, _):
    return [node for node in graph.nodes if node not in TRAITS]


def fit_averaged_network(data, folds):
    """Cross-validate and fit the averaged graph. Genes are selected within each fold, to avoid data leakage."""
    validation = bw.cross_validate(data, learn_graph, folds=folds, targets=TRAITS, given=get_genes, seed=0)
    print("Correlation of each trait with its prediction from genes alone, in held-out plants:")
    for trait in TRAITS:
        print(f"  {trait:<20}{validation.correlations[trait]:.2f}")

    graph = bw.arc_strengths(validation.graphs).average()
    graph = graph.subgraph([*TRAITS, *sorted(set(graph.ancestors(*TRAITS)) - set(TRAITS))])
    true_arcs = {(cause, trait) for trait, (*_, slopes) in TRUE_PARAMETERS.items() for cause in slopes}
    arcs = {arc for arc in graph.arcs if arc[1] in TRAITS}
    print(
        f"\nThe average of {folds} graphs has {len(arcs & true_arcs)} of the {len(true_arcs)} true arcs into traits, ",
        end="",
    )
    print(f"and {len(arcs - true_arcs)} others.")
    return bw.fit(graph, data)


def report_confounding(net):
    """Show that height confounds blight and yield: tall plants have more of both, so the two correlate positively."""

    def compute_correlation(evidence=None):
        return bw.joint(net, ["blight", "yield"], evidence).correlation[0, 1]

    overall, height = compute_correlation(), bw.query(net, "height")["height"]
    print(f"\nBlight and yield have a correlation of {overall:+.2f}. Within quartile groups of height:")
    for low, high in pairwise([-np.inf, *height.quantile([0.25, 0.5, 0.75]), np.inf]):
        print(f"  {low:>6.1f} to {high:<6.1f}{compute_correlation({'height': bw.Between(low, high)}):+.2f}")
    blight_effect = compute_effect(net, "blight", "yield", 2, 3)
    print(f"Setting blight one point higher changes yield by {blight_effect:+.2f}; the truth is -0.30.")
    return overall, blight_effect


def compute_effect(net, cause, target, low, high, fixed_traits=()):
    """Return the change in the mean of `target` from do(cause=low) to do(cause=high), fixing `fixed_traits`."""
    fixed = {trait: bw.query(net, trait)[trait].mean for trait in fixed_traits}
    before, after = (bw.query(net, target, do=fixed | {cause: value})[target].mean for value in (low, high))
    return after - before


def report_direct_effects(net):
    """Show the total and the direct effect of one gene on three traits. The direct one fixes the other two."""
    traits, effects = ["flowering", "height", "yield"], {}
    print(f"\n{'Two copies of g10':<22}{'in all':>8}{'direct':>8}{'truly direct':>14}")
    for trait in traits:
        others = [other for other in traits if other != trait]
        effects[trait] = total, direct = (
            compute_effect(net, "g10", trait, 0, 2),
            compute_effect(net, "g10", trait, 0, 2, others),
        )
        print(f"  {trait:<20}{total:>8.2f}{direct:>8.2f}{2 * TRUE_PARAMETERS[trait][2].get('g10', 0):>14.2f}")
    return effects


def run_study(gene_count=16_000, folds=10):
    frame = generate_plants(gene_count)
    print(f"{PLANT_COUNT} plants, {gene_count:,} genes and {len(TRAITS)} traits.\n")
    net = fit_averaged_network(bw.Dataset.read(frame, continuous=frame.columns), folds)
    return net, report_confounding(net), report_direct_effects(net)


if __name__ == "__main__":
    run_study(*map(int, sys.argv[1:]))
