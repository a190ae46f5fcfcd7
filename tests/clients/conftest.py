import pytest

from tests.system.conftest import _cluster, _work_in_tmp_path  # noqa: F401

# Simulated, so that the proofs have their cores on a machine of any size.
SITE = '[cluster_hosts.all]\nhosts = ["node[1-2]"]\ntopology = "1x4x1"\n'


@pytest.fixture(scope="session")
def _small_site(tmp_path_factory):
    directory = tmp_path_factory.mktemp("clients")
    (config := directory / "site.toml").write_text(SITE)
    with _cluster(directory, config=config, simulate=True) as cluster:
        yield cluster


@pytest.fixture
def cluster(_small_site):
    yield _small_site
    _small_site.settle()
