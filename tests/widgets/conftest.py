import os

import pytest

from tests.widgets import browser


@pytest.fixture(scope="module")
def chromium():
    if browser.CHROMIUM is None:
        if os.environ.get("CI"):
            pytest.fail("CI must have Chromium on PATH.")
        pytest.skip("There is no Chromium on PATH.")
    with browser.chromium() as started:
        yield started
