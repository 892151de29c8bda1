"""Real database servers, which use shared memory, semaphores, sockets and many processes."""

import os
import shutil
from glob import glob

import pytest

from tests.support import Place

POSTGRES = max(glob("/usr/lib/postgresql/*/bin/initdb"), default=None)


@pytest.fixture
def as_user(scratch, machine):
    """PostgreSQL refuses to run as root."""
    return Place(scratch, machine._replace(user=None if os.geteuid() else 4321))


@pytest.mark.skipif(not POSTGRES, reason="needs PostgreSQL")
def test_postgresql_starts_serves_and_stops(as_user):
    done = as_user.exec(
        f"""set -e; PATH={os.path.dirname(POSTGRES)}:$PATH; export PGDATA=$PWD/data PGHOST=$PWD PGDATABASE=postgres
        initdb --no-sync >&2
        start() {{ pg_ctl start -l log -o "-k $PWD -h '' -F" >&2; }}
        start; psql -qc 'create table t as select generate_series(1, 100) n'; pg_ctl stop >&2
        start; psql -Atc 'select sum(n) from t'; pg_ctl stop >&2"""
    )
    assert (done.returncode, done.stdout) == (0, "5050\n"), done.stderr


@pytest.mark.skipif(not shutil.which("redis-server"), reason="needs Redis")
def test_redis_saves_in_the_background_and_loads_again(as_user):
    done = as_user.exec(
        """set -e; ask() { redis-cli -s redis.sock "$@"; }
        start() {
            redis-server --port 0 --unixsocket redis.sock --save '' >&2 &
            until [ "$(ask ping)" = PONG ]; do sleep 0.05; done
        }
        start; ask set answer 42 >&2; ask bgsave >&2
        until test -e dump.rdb; do sleep 0.05; done
        ask shutdown nosave; wait $!
        start; ask get answer; ask shutdown nosave; wait $!"""
    )
    assert (done.returncode, done.stdout) == (0, "42\n"), done.stderr
