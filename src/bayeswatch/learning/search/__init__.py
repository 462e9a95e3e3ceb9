"""Structure search algorithms. They identify columns by index, and access data only through a scorer or a tester."""
