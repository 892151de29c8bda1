import os


def test_a_call_that_waits_holds_up_no_other_and_is_then_judged_afresh(anywhere):
    anywhere.host("echo old >../outside/file; ln ../outside/file linked")
    script = """echo more >>linked & until test -d surveying; do sleep 0.01; done
        mv linked moved; touch go; wait; cat moved linked"""
    done = anywhere.altered("slow-survey", "exec", "--allow", "bash", "--", script)
    assert done.stdout == "old\nmore\n", done.stderr
    assert (anywhere.project / "linked").read_text() == "more\n"


def test_a_command_keeps_its_own_cores_through_paused_opens(anywhere):
    cores = sorted(os.sched_getaffinity(0))
    anywhere.host("echo A=1 > .env")
    program = """import os
for _ in range(50):
    open('f', 'w').close(), open('f').close(), print(*sorted(os.sched_getaffinity(0)))"""
    for given in (cores, cores[:1], cores[-1:]):
        done = anywhere.exec(f'taskset -c {",".join(map(str, given))} python3 -c "{program}"')
        assert done.stdout.splitlines() == [" ".join(map(str, given))] * 50


def test_each_of_many_processes_makes_files_with_its_present_umask(anywhere):
    script = "for n in {1..40}; do (umask 077; : >a$n; umask 002; : >b$n); done; stat -c %a a* b* | uniq -c"
    assert anywhere.exec(script).stdout.split() == ["40", "600", "40", "664"]
