"""System V objects work inside, and the host's are out of reach."""

import pytest

from tests.worker.shell import expect

KINDS = {
    "m": ("-M 4096", "shmctl($id, 2, $got)"),
    "s": ("-S 1", "semctl($id, 0, 12, 0)"),
    "q": ("-Q", "msgsnd($id, 1x9, 0)"),
}


def using(identifier, call):
    return f"perl -e '$id = shift; {call} or die' {identifier}"


@pytest.mark.parametrize("kind", KINDS)
def test_only_the_jails_own_can_be_used_and_none_is_left(anywhere, kind):
    make, call = KINDS[kind]
    hosts = anywhere.host(f"ipcmk {make}").split()[-1]
    try:
        expect(
            anywhere,
            fails=[using(hosts, call), f"ipcrm -{kind} {hosts}"],
            works=[f"id=$(ipcmk {make}); echo ${{id##* }} >own; {using('$(cat own)', call)}"],
        )
        if not anywhere.namespaces:
            assert "not found" in anywhere.host(f"LC_ALL=C ipcs -{kind} -i $(cat own) 2>&1")
    finally:
        anywhere.host(f"ipcrm -{kind} {hosts}")
