"""The networks that ship with the package."""

from functools import cache
from pathlib import Path

from bayeswatch.errors import InvalidNetwork, suggest_name
from bayeswatch.formats.storage import load
from bayeswatch.model.network import Network

_DIRECTORY = Path(__file__).parent


def example_names() -> list[str]:
    """Return the names of the example networks.

    Returns:
        The names that `example` accepts, in alphabetical order.
    """
    return sorted(path.stem for path in _DIRECTORY.glob("*.yaml"))


@cache
def example(name: str) -> Network:
    """Load an example network that ships with the package.

    Args:
        name: One of `example_names()`, such as "asia".

    Returns:
        The network, which is cached. A dynamic example, such as "herd_monitoring", is a `DynamicNetwork`.

    Raises:
        InvalidNetwork: There is no example called `name`.
    """
    if name not in example_names():
        raise InvalidNetwork(f"there is no example {name!r}; {suggest_name(name, example_names())}")
    return load(_DIRECTORY / f"{name}.yaml")
