import pytest
from structlog.testing import capture_logs

from tests.store.conftest import _server, store  # noqa: F401
from tests.store.state_machine import explore


@pytest.mark.timeout(3600)
@pytest.mark.usefixtures("only_in_full")
def test_many_more_orders_of_events(store, tmp_path):  # noqa: F811
    with capture_logs():  # thousands of lines, which would bury the suite's results
        explore(store, tmp_path, runs=300)
