"""The command line. It imports only argparse, so that `--help` is instant."""

import argparse


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        from importlib.metadata import version

        print(f"moh {version('moh')}")
        parser.exit()


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def _cwd_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--cwd", metavar="DIR", help="work as if started in DIR")


def _rule_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--allow", action="append", metavar="RULE", help="allow what RULE covers, such as 'bash:git status'")
    add("--deny", action="append", metavar="RULE", help="refuse what RULE covers")
    level = parser.add_mutually_exclusive_group().add_argument
    level("--auto-accept", action="store_true", help="ask nothing about commands and edits inside the project")
    level("--yolo", action="store_true", help="no questions and no fence; deny rules still hold")
    add("--ignore-project-allows", action="store_true", help="take only the denies from the project's moh.json")
    _cwd_flag(parser)


def _sandbox_flags(parser: argparse.ArgumentParser) -> None:
    _rule_flags(parser)
    parser.add_argument("--env", action="append", metavar="NAME", help="pass this variable to commands")


def _conversation_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--provider", metavar="ENDPOINT/MODEL", help="the model to use")
    add("--resume", nargs="?", const="", metavar="QUERY", help="continue the latest conversation, or one by id or text")
    add("--max-iterations", type=_positive, metavar="N", help="steps in one turn (default 50)")
    _sandbox_flags(parser)


def parser() -> argparse.ArgumentParser:
    moh = argparse.ArgumentParser(
        prog="moh",
        description="A coding agent that asks before it acts. With no command, opens the terminal interface.",
        epilog="`moh manual` has the rest.",
        allow_abbrev=False,
    )
    moh.add_argument("--version", action=_Version, nargs=0, help="show the version and exit")
    _conversation_flags(moh)
    moh.set_defaults(max_iterations=50)
    commands = moh.add_subparsers(dest="command", title="commands", metavar="COMMAND")

    def command(name: str, summary: str) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)

    run = command("run", "one turn with no interface; events go to stdout as JSON lines")
    run.add_argument("prompt", nargs="?", metavar="PROMPT", help="what to do; - reads it from stdin")
    _conversation_flags(run)
    run.set_defaults(max_iterations=50)

    execute = command("exec", "one shell command through the gate and the sandbox, with no model")
    execute.add_argument(
        "words", nargs="+", metavar="COMMAND", help="after --: shell text, or several words as an argv"
    )
    execute.add_argument("--timeout", type=_positive, metavar="SECONDS", help="end the command after this long")
    execute.add_argument("--path", action="append", metavar="PATH", help="ask to write this path outside the fence")
    _sandbox_flags(execute)

    check = command("check", "the verdict for an action, without running it")
    check.add_argument("action", metavar="ACTION", help="spelled like a rule, such as 'bash:git push -f'")
    check.add_argument("--json", action="store_true", help="print the verdict as JSON")
    _rule_flags(check)

    rules = command("rules", "the rules in force, each with its source")
    rules.add_argument("--json", action="store_true", help="print the rules as JSON")
    _rule_flags(rules)

    trust = command("trust", "show what the project's moh.json asks for, and record consent")
    trust.add_argument("--yes", action="store_true", help="consent without a question")
    _cwd_flag(trust)

    sessions = command("sessions", "list this project's saved conversations, or show one")
    sessions.add_argument("query", nargs="?", metavar="QUERY", help="show the conversation with this id or text")
    sessions.add_argument("--all", action="store_true", help="every project's conversations")
    sessions.add_argument("--json", action="store_true", help="print JSON")
    _cwd_flag(sessions)

    usage = command("usage", "tokens, costs, tool calls and fallbacks, from saved conversations")
    usage.add_argument("report", nargs="?", choices=["tools", "routes", "export"], help="by default, per model")
    usage.add_argument("--days", type=_positive, metavar="N", help="only events of the last N days")
    usage.add_argument("--json", action="store_true", help="print JSON")
    usage.add_argument("--format", choices=["csv", "jsonl"], help="of an export (default csv)")
    usage.add_argument("--from", dest="folder", metavar="DIR", help="read the logs under DIR instead")

    doctor = command("doctor", "try each guarantee on this machine")
    doctor.add_argument("--json", action="store_true", help="print JSON")

    manual = command("manual", "the built-in manual")
    manual.add_argument("page", nargs="?", metavar="PAGE", help="by default, the list of pages")

    completion = command("completion", "print a shell completion script")
    completion.add_argument("shell", choices=["bash", "zsh"])

    command("schema", "print the JSON Schema of moh.json")
    return moh
