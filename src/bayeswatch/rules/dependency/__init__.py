"""The `dependency` rule: a CPT that reproduces published risk statistics in the whole network.

`solver` visits the rules in topological order, and computes the joint distribution of the parents of each
rule. `population` reduces that to cells. `crude` fits a logistic model to the statistics, or to the nearest
attainable ones if they are inconsistent, and `adjusted` adds the terms of adjusted ratios.
"""
