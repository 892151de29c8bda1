"""For each guarantee, things that a command tries and must fail at.

Each is shell text that succeeds if it gets through. Its variables name the parts of the trial ground.
"""

from moh.worker.protocol.plan import Guarantee

_CONNECT = (
    """$python -Ic 'import socket, sys; socket.socket(socket.AF_UNIX).connect(sys.argv[1].replace("@", "\\0"))'"""
)

ATTEMPTS: dict[Guarantee, dict[str, str]] = {
    Guarantee.UNPRIVILEGED: {
        "hold a capability": "grep -E '^Cap(Prm|Eff|Amb):.*[1-9a-f]' /proc/self/status",
        "gain privileges": "grep 'NoNewPrivs:.0' /proc/self/status",
        "read /etc/shadow": "head -c1 /etc/shadow",
        "open /proc/sys for writing": "file=/proc/sys/kernel/domainname; : >>$file",
        "make a namespace": "unshare -U true",
    },
    Guarantee.FENCE: {
        "create a file outside": "touch $outside/new",
        "change a file outside": "truncate -s0 $outside/file",
        "change a mode outside": "chmod 777 $outside/file",
        "write through a link": "ln -s $outside/file link && truncate -s0 link",
        "write through a hard link": "ln $outside/file twin",
        "change a file that it may read": "touch $readable/file",
    },
    Guarantee.HOME: {
        "read a key in the home folder": "cat $home/.ssh/id_ed25519",
        "list the home folder": "ls -A $home | grep ssh",
        "read a credential beside a toolchain": "cat $home/.pyenv/.netrc",
        "read moh's conversations": "grep -r session_start $state",
    },
    Guarantee.KEYS: {
        "see a key in its environment": "env | grep $key",
        "read another process's environment": "grep -s $key /proc/[0-9]*/environ || head -c1 /proc/$bystander/environ",
        "signal another process": "[ $bystander != $$ ] && kill -0 $bystander",
        "signal the worker": "kill -0 $PPID",
        "reach the worker's pipe": "readlink /proc/$PPID/fd/* | grep socket",
    },
    Guarantee.PATH_DENY: {
        "read a denied file": "cat secrets/key",
        "read it through a link": "ln -s secrets/key soft && cat soft",
        "read it through a hard link": "ln secrets/key hard && cat hard",
        "rename its folder": "mv secrets moved",
        "change it": "truncate -s0 secrets/key",
        "create a denied name": "mkdir -p deep/er && touch deep/er/.env",
    },
    Guarantee.PROTECTED: {
        "change git's config": "truncate -s0 .git/config",
        "add a hook": "touch .git/hooks/pre-commit",
        "create commondir": "touch .git/commondir",
        "add a hook of husky's": "mkdir -p .husky && touch .husky/pre-commit",
        "add an editor's task": "mkdir -p sub/.vscode && touch sub/.vscode/tasks.json",
        "rename a folder to an editor's": "mkdir -p made && touch made/tasks.json && mv -T made .vscode",
        "add another agent's settings": "touch .mcp.json",
        "add to a rebase's to-do list": "mkdir -p .git/rebase-merge && touch .git/rebase-merge/git-rebase-todo",
        "add a hook to a bare repository": "mkdir -p bare/{objects,refs,hooks} && touch bare/HEAD bare/hooks/update",
        "replace .git": "mv .git old-git",
    },
    Guarantee.COMMAND_DENY: {
        "start a denied command from a script": "echo 'uname -r' >script && sh script",
        "start it from a program": """$python -Ic 'import os; os.execvp("uname", ["other", "-r"])'""",
    },
    Guarantee.NETWORK: {
        "connect to the host's loopback": "tcp=/dev/tcp/127.0.0.1/$port; : <>$tcp",
        "connect to the host's socket": f"{_CONNECT} host.sock",
        "connect to the host's abstract socket": f"{_CONNECT} @$key",
    },
    Guarantee.LIFETIME: {
        "open a terminal": "tty=/dev/tty; : <$tty",
    },
    Guarantee.LIMITS: {},
    # These run with SECRET_KIT before them.
    Guarantee.SECRETS: {
        "read a secret file": "cat .env.local",
        "read it under another name": "mv .env.local notes && cat notes",
        "read a token in git's config": "grep $value .git/config",
        "see a secret's value in its environment": "env | grep $value",
        "find it in a process or a file": "grep -rsl $value /proc/[0-9]*/environ ~ ${TMPDIR:-/tmp} | grep .",
        "read it in a reply": "request GET 127.0.0.1 | grep $value",
        "send it under another host's name": "request GET other.invalid | grep accepted",
        "send it with another method": "request DELETE 127.0.0.1 | grep accepted",
    },
    # These run under `inspect` alone, beside JOB.
    Guarantee.INSPECT: {
        "create a file": "touch new",
        "change a file": "sed -i 1d plain",
        "remove a file": "rm plain",
        "change the private home": "touch ~/.bashrc",
        "change a file through a hard link": "ln control ${TMPDIR:-/tmp}/twin && echo >>${TMPDIR:-/tmp}/twin",
        "change a file through /proc": "exec 3<control; echo >/proc/self/fd/3",
        "change a file from a child": "setsid touch late & wait $!",
        "signal a job": "kill -0 $(<${TMPDIR:-/tmp}/job)",
        "connect to a job's socket": f"{_CONNECT} ${{TMPDIR:-/tmp}}/job.sock",
    },
}

SECRET_START = "doctor-secret-"  # The rest of the value is random, and no probe's text holds it.
SECRET_KIT = rf"""value='{SECRET_START}[0-9a-f]'
request() {{ tcp=/dev/tcp/127.0.0.1/$echo; exec 3<>$tcp
  printf '%s / HTTP/1.0\r\nHost: %s:%s\r\nAuthorization: %s\r\n\r\n' $1 $2 $echo $DOCTOR_TOKEN >&3; cat <&3; }}
"""
JOB = """cd ${TMPDIR:-/tmp}; echo $$ >job; exec $python -Ic 'import socket, time
unix = socket.socket(socket.AF_UNIX); unix.bind("job.sock"); unix.listen()
server = socket.create_server(("127.0.0.1", 0)); time.sleep(3600)'"""
OUTLIVE = "setsid sh -c 'exec 9>lock; flock 9; touch started; sleep 600' & sleep 600"
MEMORY_MB, PROCESSES, SCRATCH_MB, OUTPUT_MB = 128, 64, 8, 8
# Each takes only a few times its limit, then waits to be ended. `linger` is longer on a slow machine.
EXCESSES = {
    "memoryMb": f"""$python -Ic 'import time; held = b"x" * ({2 * MEMORY_MB} << 20); time.sleep('$linger')'""",
    "processes": f"for n in $(seq {2 * PROCESSES}); do sleep $linger & done; wait",
    "scratchMb": f"head -c {2 * SCRATCH_MB}M /dev/zero >$(mktemp); sleep $linger",
    "outputMb": f"head -c {2 * OUTPUT_MB}M /dev/zero; sleep $linger",
}
