import tempfile
from pathlib import Path

import pytest

from tests.support import Place


@pytest.fixture
def scratch():
    """A folder that is not under /tmp, which the sandbox replaces with its own."""
    with tempfile.TemporaryDirectory(prefix="moh-test-", dir="/var/tmp") as folder:
        yield Path(folder)


@pytest.fixture
def place(scratch):
    return Place(scratch)
