import pytest

from tests.supervisor.settings.support import Site


@pytest.fixture
def site(place, monkeypatch):
    for name in ("HOME", "MOH_HOME"):
        monkeypatch.setenv(name, place.env[name])
    return Site(place)
