import pytest

from workbench.worker.process import Worker


@pytest.fixture(scope="session", autouse=True)
def warm_worker():
    """The worker ends with its last session. Holding it saves a start in every test."""
    return Worker.shared()
