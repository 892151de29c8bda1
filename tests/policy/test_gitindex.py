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


@pytest.mark.parametrize("hashes", ["sha1", "sha256"])
def test_what_is_staged_leaves_out_times_and_is_unknown_in_a_split_index(place, hashes):
    def staged_after(script):
        place.host(script)
        return Index((place.project / ".git/index").read_bytes()).staged()

    first = staged_after(f"rm -r .git; git init -q --object-format={hashes}; echo 1 >a; git add a")
    assert list(first) == [b"a"]
    assert staged_after("touch -d 2001-01-01 a; git add a") == first
    assert staged_after("chmod +x a; git add a") != first
    assert staged_after("git update-index --split-index") is None
