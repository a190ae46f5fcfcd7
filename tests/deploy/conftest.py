import contextlib

import pytest

from tests.deploy.secured import Controller


@pytest.fixture(autouse=True)
def _work_in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def stack():
    with contextlib.ExitStack() as stack:
        yield stack


@pytest.fixture
def controller(stack, tmp_path):
    """Redis alone, under TLS."""
    controller = Controller(stack, tmp_path / "head")
    controller.start_redis()
    return controller
