import pytest
from service.legacy_client import LegacyClient
from service.server_process import ServerProcess


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    with ServerProcess(tmp_path_factory.mktemp("service")) as process:
        yield process


@pytest.fixture(scope="session")
def legacy(server):
    with LegacyClient(server.address) as client:
        yield client
