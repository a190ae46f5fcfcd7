import pytest

from tests.faults.lab import running_lab
from tests.faults.witness import Witness
from tests.system.conftest import _work_in_tmp_path  # noqa: F401


def pytest_addoption(parser):
    parser.addoption("--full", action="store_true", help="over 10,000 tasks and 200 faults")
    parser.addoption("--seed", type=int, default=1, help="of the jobs and the faults")


@pytest.fixture(scope="session")
def full(request):
    return request.config.getoption("--full")


@pytest.fixture(scope="session")
def seed(request):
    return request.config.getoption("--seed")


@pytest.fixture
def only_in_full(full):
    if not full:
        pytest.skip("takes minutes; `make test-faults` runs it")


@pytest.fixture(scope="package")
def _lab(tmp_path_factory):
    with running_lab(tmp_path_factory.mktemp("lab")) as lab:
        yield lab


@pytest.fixture
def lab(_lab):
    yield _lab
    _lab.mend()
    _lab.settle()


@pytest.fixture
def witness(tmp_path):
    return Witness(tmp_path / "witness")
