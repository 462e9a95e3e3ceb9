"""Order-based search: each variable selects its best parents from its predecessors in an order.

Moving one variable can reverse many arcs at once, which escapes the local optima of hill climbing. The moves and the
grow-shrink trees are those of BOSS (Andrews and others, 2023).
"""
