"""A module per topic. Each has `main`, which takes the parsed options if the module has `add_arguments(parser)`."""
