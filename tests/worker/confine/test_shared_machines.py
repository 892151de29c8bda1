import json
import os
import stat
import subprocess

import pytest

from tests.support import Machine, Place, call

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can become another user")


@needs_root
@pytest.mark.slow
def test_twenty_runs_by_two_users_in_one_project_disturb_nothing(scratch):
    scratch.chmod(0o755)
    (project := scratch / "project").mkdir()
    project.chmod(0o777)
    runs, places = [], []
    for user, refuse in ((4321, None), (4322, "docker")):
        (scratch / str(user)).mkdir()
        places.append(place := Place(scratch / str(user), Machine(user, refuse)))
        step = "mktemp -p . result-XXXXXX; echo $$ >$TMPDIR/mine; sleep 0.5; grep -x $$ $TMPDIR/mine"
        place.record(call("bash", command=step))
        argv = place.argv("run", "--allow", "bash", "go")
        runs += [subprocess.Popen(argv, cwd=project, env=place.env, stdout=subprocess.PIPE) for _ in range(10)]
    printed = [run.communicate()[0] for run in runs]
    assert [run.returncode for run in runs] == [0] * 20
    results = [event for out in printed for event in map(json.loads, out.splitlines()) if "exitCode" in event]
    assert [event["exitCode"] for event in results] == [0] * 20
    assert len(list(project.glob("result-*"))) == 20
    assert sorted(log.read_bytes() for place in places for log in place.moh_home.rglob("*.jsonl")) == sorted(printed)


def test_other_users_can_read_none_of_mohs_state(anywhere):
    done = anywhere.run([call("bash", command="touch ~/cache; stat -c %a $TMPDIR")], "--allow", "bash", umask=0)
    assert '"output":"700\\n"' in done.stdout
    made = [path for path in anywhere.moh_home.iterdir() if path.name != "config.json"]
    assert made and all(stat.S_IMODE(path.stat().st_mode) == 0o700 for path in made)


@needs_root
def test_the_system_policy_is_final(place):
    def under(policy, *args):
        (place.outside / "policy.json").write_text(policy)
        view = f"mount -t overlay -o lowerdir={place.root}/etc:/etc none /etc && mount --bind {place.outside} /etc/moh"
        (place.root / "etc/moh").mkdir(parents=True, exist_ok=True)
        argv = ["unshare", "-m", "sh", "-c", f'{view} && exec "$@"', "-", *place.argv(*args)]
        return subprocess.run(argv, cwd=place.project, env=place.env, capture_output=True, text=True)

    policy = '{"permissions": {"deny": ["bash:touch"]}, "forbidLevels": ["yolo"]}'
    place.write("script", "touch file")
    assert under(policy, "exec", "--allow", "bash:touch file", "--", "touch file").returncode == 126
    assert under(policy, "exec", "--allow", "bash", "--allow", "bash:touch file", "--", "sh script").returncode != 0
    assert under(policy, "exec", "--yolo", "--", "true").returncode == 2
    assert under(policy[:-1], "exec", "--allow", "bash", "--", "true").returncode == 2
    assert under(policy, "exec", "--allow", "bash", "--", "true").returncode == 0
    assert not (place.project / "file").exists()
    for broken in (policy[:-1], '{"permissions": {"deny": ["nonsense:x"]}}', '{"permissions": {"allow": ["bash"]}}'):
        done = under(broken, "doctor")
        assert done.returncode == 2 and "/etc/moh/policy.json" in done.stderr
