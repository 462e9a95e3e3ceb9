"""Rules that define CPDs from expert knowledge and published statistics, and their descriptions in English.

`build` and `dynamic` turn rules into a network, and `rules_of` turns a network back into rules. A rule only constructs
a `Node`. Validating, describing and saving a distribution belong to its family in `model.distributions`.
"""
