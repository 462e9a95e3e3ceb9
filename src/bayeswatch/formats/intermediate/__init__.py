"""The intermediate representation that the readers of other tools' formats share, and its conversion to a network."""
