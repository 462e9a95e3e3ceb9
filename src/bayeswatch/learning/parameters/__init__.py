"""Parameter learning: the CPDs of a network whose graph is known."""
