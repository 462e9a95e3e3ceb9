"""A cached property for objects that threads share."""

import functools
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from functools import cached_property as cached_property
else:

    class cached_property(functools.cached_property):  # noqa: N801
        """Lock-free and first-writer-wins: racing threads may each compute the value, but all get the same one.

        `functools.cached_property` would return each thread's own.
        """

        def __get__(self, instance, owner=None):
            if instance is None:
                return self
            return instance.__dict__.setdefault(self.attrname, self.func(instance))
