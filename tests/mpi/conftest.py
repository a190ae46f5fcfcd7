import pytest

from tests.mpi.libraries import LIBRARIES, Library
from tests.network import network_cluster
from tests.system.conftest import (  # noqa: F401
    _machine,
    _site,
    _work_in_tmp_path,
    machine,
    site,
    two_cores,
)


@pytest.fixture(scope="session", params=LIBRARIES)
def library(request, tmp_path_factory):
    return Library(request.param, tmp_path_factory.mktemp(request.param))


@pytest.fixture(scope="session")
def _pair(tmp_path_factory):
    with network_cluster(tmp_path_factory.mktemp("pair"), ["nodea", "nodeb"]) as cluster:
        yield cluster


@pytest.fixture
def pair(_pair, two_cores):  # noqa: F811
    yield _pair
    _pair.settle()
