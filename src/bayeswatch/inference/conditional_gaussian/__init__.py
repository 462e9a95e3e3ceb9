"""Exact inference in conditional linear Gaussian networks.

`partition` splits the equations into blocks, and `block_layout` packs those for the engine. `likelihood_factors` solves
each block for every joint state of its discrete parents, which turns its observations into one more factor of the
discrete query. The posterior of that factor's scope gives the mixture weights of the continuous targets. The entry
points are `query` for one case and `batch_query` for many.
"""
