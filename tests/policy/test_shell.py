import itertools
import time

import pytest

from moh.policy.actions import FileAccess
from moh.policy.commands import CommandRules
from moh.policy.rules import Origin
from moh.policy.verdicts import Level
from tests.policy.judging import FENCE, PROJECT, decide, judge, rules

NAMED = ["bash:git status", "bash:git commit", "bash:cat", "bash:echo", "bash:[", "bash:set", "write:src/**"]


@pytest.mark.parametrize(
    "text",
    [
        "git status 2>&1 >/dev/null </dev/null >&2 2>&-",
        "git status >/dev/stderr",
        "git 2>/dev/null status",
        "'git' st\"at\"us",
        "git status \\\n  --short",
        "git status # && make",
        'git status $FILE "${DIR%/*}" *.py {a,b} @{u} HEAD~1 $((1 + 2)) $\'a\\tb\' é "a$" "b$\\|c"',
        "git status $(git status) `git status` <(git status)",
        "CI=1 LC_ALL=C GIT_PAGER=cat git status",
        "export NO_COLOR=1; git status",
        "set -euo pipefail\n\ngit status\n",
        "if [ -f a ]; then git status; else echo no; fi",
        'for f in *.py; do cat "$f"; done',
        "found=$(git status) && echo $found",
        "(cd src && git status) || { echo a; echo b; }",
        "git status &&\n  echo a |\n  cat &",
        "cd src && git status > out.txt",
        f"cd {PROJECT}/src && cd .. && git status",
        "cat > src/a.py <<'EOF'\nprint(`$(rm -r src)`, \"é\")\n\n  a \\\nEOF\ngit status",
        "cat <<'EOF' > src/a.py\n\\section\n$x\nEOF",
        'cat <<EOF | cat\nhome is $HOME, "$(git status)"\nEOF',
        'git commit -m "$(cat <<\'EOF\'\nDon\'t (really) stop\n\n`a` "b"\nEOF\n)" && git status',
        "cat < src/app.py",
        "cat <<< word",
        "echo a > /tmp/a; echo d > $TMPDIR/d",
    ],
)
def test_ordinary_shell_causes_no_question(text):
    verdict = judge(f"bash:{text}", allow=NAMED, deny=["bash:git push", "bash:git commit --no-verify"])
    assert verdict.decision == "allow", verdict.reason


@pytest.mark.parametrize(
    "text",
    [
        *("/usr/bin/git status", "env git status", "time git status", "LD_PRELOAD=a git status", "'CI=1' git status"),
        *("GIT_PAGER=less git status", "CI=$(make) git status", "LC_ALL=zh_CN.GBK; git status", "git -C . status"),
        *("git $X", "git sta*", "cd /tmp && git status", "cd && git status", "cd $X && git status", "cd src/out"),
        *("cd src; git status > out.txt", 'git status > "$f"', "git status > src/*", "git status > '~/a'"),
        *("git status > ~/.gitconfig", 'git status > "$HOME/c"'),
        *("git status > /dev/tcp/example.com/80", "git status > /proc/self/cwd/src/a", "git status > src/out/a"),
        *("https_proxy=a; git status", "git status\r\n", "case a in a) git status;; esac", "cat < /etc/hosts"),
    ],
)
def test_an_allow_does_not_stretch(text):
    assert decide(f"bash:{text}", allow=NAMED) == "ask"


def test_a_rule_may_spell_out_a_wrapper_a_variable_or_a_change_to_the_shell():
    allow = ["bash:timeout 5 make", "bash:PYTHONPATH=src pytest", "bash:source .venv/bin/activate", "bash:export"]
    assert decide("bash:source .venv/bin/activate && PYTHONPATH=src pytest -q && timeout 5 make a", allow) == "allow"
    assert decide("bash:PYTHONPATH=evil pytest", allow) == decide("bash:export PATH=.", allow) == "ask"


@pytest.mark.parametrize(
    "text",
    [
        *("\\git pu''sh", "$'\\x67it' push", "gi\\\nt push", '"$dir"/git push', "git-push", "git >/dev/null push"),
        *("git --no-pager -c a=b --git-dir .git push", "A+=1 git push", "! ! git push", "coproc git push"),
        *("sudo -u me env -i A=1 timeout -s KILL 5 nice git push", "xargs -n 1 git push", "flock a.lock git push"),
        *("find . -exec git push \\;", "command git push", "exec git push", "time git push", "env -S 'git push'"),
        *("bash -o pipefail -lc 'a; sh -c \"git push\"'", "eval git push", "trap 'git push' EXIT", "a `b` `git push`"),
        *("a <(git push)", "a ${b:-$(git push)}", "a=($(git push))", "a <<X\n$(git push)\nX", "a <<X\n`git push`\nX"),
        *("f() { git push; }", "case a in a) git push;; esac", "[[ $(git push) ]]", "while a; do git push; done"),
        "a <<X\n  $(git push)\nX",
        *("for ((;;)); do git push; done", "git push\necho 'unclosed", "a\n\\git push", "a $((1 + $(git push)))"),
    ],
)
def test_a_deny_sees_through(text):
    assert decide(f"bash:{text}", ["bash"], ["bash:git push"], level=Level.YOLO) == "deny"


@pytest.mark.parametrize(
    "text",
    [
        *("git stash push", "git --no-pager stash push", "git -C push status", "git commit -m 'git push'"),
        *("command -v git push", "cat <<'X'\ngit push\nX", "a # git push", "sh job.sh -c 'git push'", "git pushy"),
    ],
)
def test_a_deny_leaves_other_commands_alone(text):
    assert decide(f"bash:{text}", ["bash"], ["bash:git push"]) == "allow"


@pytest.mark.parametrize(
    ("deny", "denied", "free"),
    [
        ("git push --force", ["git push origin --force", "git push --forc"], ["git push --force-with-lease"]),
        ("rm -rf", ["rm -fr a", "/bin/rm -r a -f", "rm -vrf a"], ["rm -r a", "rm --force a"]),
        ("find -delete", ["find . -delete"], ["find . -depth -ls -type f"]),
        ("kubectl delete", ["kubectl -n a delete b", "kubectl --all delete"], ["kubectl get delete"]),
        ("kubectl --context prod", ["kubectl get a --context=prod"], ["kubectl --context dev"]),
        ("cargo publish", ["cargo +nightly publish"], ["cargo build"]),
        ("git", ["/usr/lib/git-core/git-push"], ["gitk"]),
        ("ssh", ["ssh a"], ["ssh-keygen"]),
    ],
)
def test_denies_at_run_time(deny, denied, free):
    commands = CommandRules(rules("deny", f"bash:{deny}"))
    assert deny.split()[0] in commands.programs
    assert [argv for argv in denied + free if commands.denial(argv.split())] == denied


def test_only_the_children_of_a_narrower_allow_are_exempt():
    commands = CommandRules(rules("deny", "bash:git", "bash:curl") + rules("allow", "bash:git fetch"))
    exempt = commands.beaten(["/usr/bin/git", "fetch"])
    assert commands.denial(["/usr/bin/git", "fetch"]) is commands.denial(["git", "index-pack"], exempt) is None
    assert commands.denial(["git", "index-pack"]).text == "bash:git"
    assert commands.denial(["curl"], exempt).text == "bash:curl"
    assert commands.denial([]) is None


def test_more_words_do_not_beat_a_deny_that_they_only_overlap():
    assert (
        decide("bash:git push origin main --force", ["bash:git push origin main"], ["bash:git push --force"]) == "deny"
    )


def test_a_word_that_could_turn_out_denied_asks():
    assert decide("bash:git $X", ["bash:git"], ["bash:git push"]) == "ask"
    assert decide("bash:git log $X", ["bash:git"], ["bash:git push"]) == "allow"


@pytest.mark.parametrize("level", Level)
def test_a_bare_deny_makes_an_allow_list(level):
    def outcome(text):
        return decide(f"bash:{text}", ["bash:make"], ["bash"], level=level)

    assert outcome("cd src && make") == "allow"
    assert {outcome(text) for text in ("ls", "make; ls", "$X", "cd src", "> /tmp/a", "./make")} == {"deny"}
    assert CommandRules(rules("deny", "bash") + rules("allow", "bash:make")).denial(["cc"]) is None


@pytest.mark.parametrize(
    "text",
    [
        'd=$(mktemp -d) && f=$(mktemp) && echo temp $((6*7)) > "$f" && mv "$f" "$d/f"',
        "mkdir -p ~/.cache/tool && echo cached > ~/.cache/tool/f",
        "paste -d+ <(echo 40) <(echo 2) > /dev/stderr",
        "mkdir -p a/b; cd a/b; echo a > ../c",
        "cd /tmp || exit; echo a > b",
        "echo a > /dev/tcp/example.com/80",
        "[[ a > /b ]] && (( 1 > 2 ))",
        "echo 'unclosed > ../a",
        "cd .. && ls",
    ],
)
def test_plain_bash_and_auto_accept_allow_all_that_stays_inside(text):
    assert decide(f"bash:{text}", ["bash"]) == decide(f"bash:{text}", level=Level.AUTO_ACCEPT) == "allow"


@pytest.mark.parametrize(
    ("text", "tool", "path"),
    [
        ("a > ../b", "write", "/srv/b"),
        ("cd .. && a >> b", "write", "/srv/b"),
        ("{ a; } &> src/out/b", "write", "/srv/outside/b"),
        ("sh -c 'a > /etc/b'", "write", "/etc/b"),
        ("a > .git/hooks/pre-commit", "write", f"{PROJECT}/.git/hooks/pre-commit"),
        ("a < ../b", "read", "/srv/b"),
    ],
)
def test_a_redirect_past_the_fence_asks_and_names_what_to_open(text, tool, path):
    verdict = judge(f"bash:{text}", ["bash", "write"], level=Level.AUTO_ACCEPT)
    assert (verdict.decision, verdict.grants) == ("ask", (FileAccess(tool, path),))
    assert verdict.remedies == (("read:/srv/b",) if tool == "read" else ())
    assert judge(f"bash:{text}", level=Level.YOLO).grants == ()


def test_redirects_obey_path_denies():
    assert decide("bash:a < docs/to-key", ["bash"], ["read:secrets/**"]) == "deny"
    assert decide("bash:cd docs && a > guide.md", ["bash"], ["edit:docs/**"]) == "deny"
    assert decide("bash:a > /tmp/b 2>/dev/null", ["bash"], ["write"]) == "allow"
    denied = [f"write:{FENCE.home}/.ssh/**"]
    assert decide("bash:a > ~/.ssh/b", ["bash"], denied) == "allow"
    assert decide("bash:a > ~/.ssh/b", ["bash"], denied, level=Level.YOLO) == "deny"


@pytest.mark.parametrize(
    ("text", "limit"),
    [
        ("a\0", "NUL"),
        ("é" * 64_001, "128,000 bytes"),
        ("$(" * 65 + "a" + ")" * 65, "64 deep"),
        ("env " * 100 + "a", "64 deep"),
        ("a|" * 60_000, "`|` characters"),
        ("a;" * 10_000, "pieces of syntax"),
        ("eval " * 60 + "a" * 100_000, "shell text inside"),
        (")" * 100_000, "to parse"),
        ("${" * 60_000, "to parse"),
    ],
    ids=lambda value: repr(value[:8]),
)
def test_text_past_a_limit_is_refused_at_every_level(text, limit):
    verdict = judge(f"bash:{text}", ["bash"], level=Level.YOLO)
    assert (verdict.decision, verdict.source) == ("deny", "limit")
    assert limit in verdict.reason


def test_a_slow_machine_gives_the_same_verdict(monkeypatch):
    seconds = itertools.count()
    for clock in ("thread_time", "process_time", "monotonic", "perf_counter", "time"):
        monkeypatch.setattr(time, clock, lambda: next(seconds))
    assert decide("bash:echo slowly && echo surely", NAMED) == "allow"


def test_long_chains_and_heredocs_are_within_the_limits():
    assert decide("bash:" + " && ".join(["echo a"] * 1500), NAMED) == "allow"
    assert decide("bash:cat > src/a <<'X'\n" + "f(a, $b) << 1\n" * 8000 + "X", NAMED) == "allow"


@pytest.mark.parametrize(
    ("text", "remedies"),
    [
        ("git status --short", ["bash:git status"]),
        ("cd src && CI=1 npm test -- -t a 2>&1 | tail -5", ["bash:npm test", "bash:tail"]),
        ("npm run build --silent", ["bash:npm run build"]),
        ("python3 -m pytest -q tests", ["bash:python3 -m pytest"]),
        ("timeout 60 uv run pytest -x", ["bash:timeout 60 uv run pytest"]),
        ("PYTHONPATH=src pytest", ["bash:PYTHONPATH=src pytest"]),
        ("python job.py 3", ["bash:python job.py 3"]),
        ("./sync.sh", ["bash:./sync.sh"]),
        ("make", ["bash:make"]),
        ("git push -u origin main", ["bash:git push -u origin main"]),
        ("ls && rm old.log", ["bash:ls", "bash:rm old.log"]),
        ("echo a > src/gen/b", ["write:src/gen/**", "bash:echo"]),
        ("git commit -m \"$(cat <<'X'\nhunter\nX\n)\"", ["bash:git commit"]),
        *(
            (text, [])
            for text in (
                *("DEMO_TOKEN=fake ./sync.sh", "./sync.sh --token fake", "./sync.sh --api-key=fake", "export A=fake"),
                *("curl -u me:fake https://example.com", "curl https://me:fake@example.com", "mysql db -pfake"),
                *("./sync.sh 0123456789abcdef0123", "env A=fake make", "rm \"$(cat <<'X'\nhunter\nX\n)\""),
                *("python", "python -c pass", "python - <<'X'\npass\nX", "a | sh", "sh -c ls", "xargs rm -f", "git"),
                *("npm run", "rm -rf $X", "rm *.log", "sudo -s", "ls; $X", "ls > ../a", "ls > moh.json"),
            )
        ),
    ],
)
def test_remedies_are_narrow_and_keep_no_secret(text, remedies):
    verdict = judge(f"bash:{text}")
    assert (verdict.decision, list(verdict.remedies)) == ("ask", remedies)


@pytest.mark.parametrize(
    ("first", "later"),
    [
        ("ls && rm old.log", "rm -r src"),
        ("rm old.log", "rm old.log -r src"),
        ("git push", "git push --force"),
        ("git -C . push", "git -C . push --force"),
        ("timeout 5 rm a", "timeout 5 rm a b"),
    ],
)
def test_always_keeps_a_destructive_command_exact(first, later):
    kept = rules("allow", *judge(f"bash:{first}").remedies, origin=Origin.CONVERSATION)
    assert (decide(f"bash:{first}", more=kept), decide(f"bash:{later}", more=kept)) == ("allow", "ask")


def test_spans_mark_only_what_is_asked_about():
    text = "echo é && make -j2 > out"
    assert [text[start:end] for start, end in judge(f"bash:{text}", NAMED).spans] == ["> out", "make -j2 > out"]


@pytest.mark.parametrize(
    "text",
    [
        *("git send-pack ../r main", "git -C . http-push url main", "/usr/lib/git-core/git-send-pack ../r main"),
        *("git subtree --prefix a push r main", "git lfs push r main", "git-lfs pre-push r", "git-receive-pack ../r"),
        *("git svn dcommit", "git p4 submit", "echo push a:b | git remote-https r url", "git-remote-http r url"),
    ],
)
def test_gits_other_ways_to_push_are_denied_with_it(text):
    assert decide(f"bash:{text}", ["bash", "bash:git push origin x"], ["bash:git push"]) == "deny"
    assert decide(f"bash:{text}", ["bash"], ["bash:git commit"]) == "allow"


def test_a_way_to_push_keeps_the_denys_arguments_and_can_be_allowed():
    assert decide("bash:git send-pack --force r main", ["bash"], ["bash:git push --force"]) == "deny"
    assert decide("bash:git send-pack r main", ["bash"], ["bash:git push --force"]) == "allow"
    assert decide("bash:git subtree push -P a r x", ["bash:git subtree push"], ["bash:git push"]) == "allow"
    for text in ("git subtree pull -P a r x", "git lfs pull", "git remote -v", "git help send-pack", "git fetch"):
        assert decide(f"bash:{text}", ["bash"], ["bash:git push"]) == "allow"
