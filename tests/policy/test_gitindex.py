import random

import pytest

from moh.policy.gitindex import Index


@pytest.mark.parametrize("version", [2, 3, 4])
def test_an_index_is_read_as_git_wrote_it_and_a_damaged_one_raises_nothing(place, version):
    names = [f"{'long' * 50}/a", "src/.env", "src/.env.local", "z"]
    for name in (*names, "src/intended"):
        place.write(name, f"{name}\n")
    place.host(f"git add {' '.join(names)}; git update-index --index-version {version}")
    if version > 2:
        place.host("git add -N src/intended")
    data = (place.project / ".git/index").read_bytes()
    index = Index(data)
    assert all(index.has_name(name.encode()) for name in names)
    assert not index.has_name(b".env") and not index.has_name(b"src/intended")
    assert index.has_content(b"z\r\n") and not index.has_content(b"src/intended\n")
    chance = random.Random(version)
    for _ in range(500):
        damaged = bytearray(data[: chance.randint(12, len(data))])
        damaged[chance.randrange(4, len(damaged))] = chance.randrange(256)
        assert not Index(bytes(damaged)).has_name(b".env.local")
