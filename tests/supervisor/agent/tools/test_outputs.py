import re

from tests.supervisor.agent.tools.using import bash, grep, job, outputs, read
from tests.supervisor.driving import conversation

BUILD = "seq 20000; echo error: {}; seq 20000"


def test_cut_output_is_kept_whole_with_keys_hidden(anywhere):
    key = anywhere.env["OPENAI_API_KEY"] = "sk-proj-Zq81hTnV4xWm7Kd2Lp90"
    anywhere.write("key", key)
    calls = [bash("echo short"), bash("ls $TMPDIR | grep -c output-"), bash(BUILD.format("$(<key)"))]
    calls += [grep("error", path="$TMPDIR"), bash("sed -n 20001p $TMPDIR/output-* | rev")]
    _, before, cut, found, reversed_line = outputs(anywhere, calls, "--allow", "bash")
    assert before.startswith("0\n")
    assert "\n20001\terror: [redacted]\n" in cut
    (name,) = re.findall(r"All of it is in \$TMPDIR/(\S+);", cut)
    assert found.endswith(f"/{name}:20001:error: [redacted]")
    assert reversed_line.strip()[::-1] == "error: [redacted]"


async def test_a_jobs_cut_output_can_be_read_where_the_result_says(here):
    async with conversation(here, "--allow", "bash") as talk:
        await talk.do(bash(f"(until [ -e go ]; do sleep 0.02; done; {BUILD.format('here')}) &"))
        here.write("go", "")
        cut = (await talk.do(job("read", 1, wait=30))).output
        path, line = re.search(r"is in (\S+); the gap starts at line (\d+)", cut).groups()
        assert f"\n{int(line) - 1}\n" in cut
        assert (await talk.do(read(path, offset=20001, limit=1))).output.startswith("20001\terror: here\n")


def test_old_outputs_make_room_and_a_link_in_their_place_is_not_followed(anywhere):
    anywhere.configure(sandbox={"limits": {"scratchMb": 4}})
    kept = anywhere.write("kept", "mine")
    plant = f"ln -sf {kept} $TMPDIR/output-*"
    calls = [
        bash("seq 30000"),
        bash(plant),
        bash("seq 30000"),
        bash("find $TMPDIR/output-* -printf %y"),
        bash("seq 99999"),
    ]
    *_, left, too_long = outputs(anywhere, calls, "--allow", "bash")
    assert (left, kept.read_text()) == ("f", "mine")
    assert "could not be saved" in too_long


def test_a_job_is_waited_for_until_it_prints_a_text_or_ends(place):
    stages = r"echo first; until [ -e go ]; do sleep 0.02; done; printf 're'; sleep 0.3; printf '\e[1mady\n'"
    calls = [bash(f"({stages}; until [ -e end ]; do sleep 0.02; done) &"), job("read", 1, text="ready", wait=0.2)]
    calls += [bash("touch go"), job("read", 1, text="ready"), bash("touch end"), job("read", 1, text="x", wait=600)]
    calls += [bash("echo up; sleep 300 &"), job("read", 2, text="up", wait=600)]
    _, early, _, ready, _, ended, _, at_start = outputs(place, calls, "--allow", "bash")
    assert early.endswith("[The wait for the text ran out after 0.2 s.]")
    assert ready == "Job 1: running.\nre\x1b[1mady\n"
    assert ended.startswith("Job 1: exited with code 0.")
    assert at_start == "Job 2: running."


def test_a_wait_sees_a_text_in_the_middle_of_a_flood(place):
    flood = "head -c 40M /dev/zero | tr '\\0' x"
    calls = [bash(f"(sleep 1; {flood}; echo ready; {flood}; sleep 300) &"), job("read", 1, text="ready")]
    _, waited = outputs(place, calls, "--allow", "bash")
    assert waited.startswith("Job 1: running.")
    assert "ran out" not in waited


def test_errors_in_the_gap_are_shown_with_their_lines(place):
    noise = ["cc -Werror -DNO_ERROR -c error.c", "  3 | int error;", "use std::error::Error;", "0 errors, 0 failed"]
    errors = ["a.c:3:1: error: no member", "error[E0308]: types", "a.ts(1,2): error TS2304: name", "KeyError: 'x'"]
    errors += ["--- FAIL: TestA", "a.c:(.text): undefined reference to `f'", "fatal: error: twice"]
    place.write("log", "".join(f"{line}\n" for line in noise + errors))
    floods = ["cat log", "yes 'error: again' | head -99", "printf 'error: %09000d\n' 0", "true"]
    calls = [bash(f"seq 20000; {each}; seq 20000") for each in floods]
    mixed, many, wide, none = (re.findall(r"(?m)^\d+\t.*", each) for each in outputs(place, calls, "--allow", "bash"))
    assert mixed == [f"{number}\t{line}" for number, line in enumerate(errors, 20005)]
    assert many == [f"{number}\terror: again" for number in range(20001, 20011)]
    assert wide == ["20001\terror: ".ljust(306, "0")]
    assert none == []


def test_output_is_cut_between_lines_unless_they_are_long(place):
    calls = [bash("seq -f 'line %06g' 9000 | sed s/e/ee/"), bash("echo a; printf %090000d 0; echo; echo z")]
    lines, long = outputs(place, calls, "--allow", "bash")
    shown = [line for line in lines.splitlines() if not line.startswith("[")]
    assert all(re.fullmatch(r"linee \d{6}", line) for line in shown)
    assert f"[... {(9000 - len(shown)) * 13:,} bytes of output dropped ...]" in lines
    assert long.count("0") > 29_000


def test_no_character_is_cut_in_two_and_other_bytes_are_saved_as_they_are(place):
    command = r"printf 'a\377'; printf '€%.0s' {1..20000}; printf z"
    cut, same = outputs(place, [bash(command), bash(f"({command}) | cmp - $TMPDIR/output-*; echo $?")], "--allow=bash")
    head, *_, tail = cut.splitlines()
    assert (head, tail, same) == ("a\ufffd" + "€" * 4999, "€" * 5000 + "z", "0\n")


def test_a_folder_of_new_files_does_not_crowd_out_the_others(place):
    command = "mkdir -p build/obj/{a,b} src; touch build/obj/{a,b}/{1..15}.o src/made.{c,h} z"
    (told,) = outputs(place, [bash(command)], "--allow", "bash")
    assert told == "[Files: added 30 files in build/obj/, src/made.c, src/made.h, z.]"
