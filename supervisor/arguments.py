"""The command line. It imports only what argparse does, so that `--help` is instant."""

import argparse
import re
from itertools import pairwise


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        from importlib.metadata import version  # Late: it is slow to load, and only this flag needs it.

        print(f"moh {version('moh')}")
        parser.exit()


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def _amount(text: str) -> float:
    if not re.fullmatch(r"\d{0,12}\.?\d{1,12}", text) or not float(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a number above 0, such as 5 or 0.25")
    return float(text)


def _cwd_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--cwd", metavar="DIR", help="work as if started in DIR")


def _json_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON")


def _rule_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--allow", action="append", metavar="RULE", help="allow what RULE covers, such as 'bash:git status'")
    add("--deny", action="append", metavar="RULE", help="refuse what RULE covers")
    level = parser.add_mutually_exclusive_group().add_argument
    level("--auto-accept", action="store_true", help="ask nothing about commands and edits inside the project")
    level("--yolo", action="store_true", help="ask nothing, and open files outside the project; denies still hold")
    add("--ignore-project-allows", action="store_true", help="take only denies from the project, and no instructions")
    _cwd_flag(parser)


def _sandbox_flags(parser: argparse.ArgumentParser) -> None:
    _rule_flags(parser)
    parser.add_argument("--env", action="append", metavar="NAME", help="pass this variable to commands")
    parser.add_argument(
        "--secret",
        action="append",
        metavar="NAME=HOST",
        help="let commands use this variable at HOST without seeing it",
    )


def _model_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--provider", metavar="ENDPOINT/MODEL", help="the model to use")
    add("--effort", metavar="EFFORT", help="how hard the model reasons, such as low, medium or high")


def _conversation_flags(parser: argparse.ArgumentParser) -> None:
    _model_flags(parser)
    add = parser.add_argument
    add("--plan", action=argparse.BooleanOptionalAction, help="the model only looks until you accept its plan")
    add("--resume", nargs="?", const="", metavar="QUERY", help="continue the latest conversation, or one by id or text")
    add("--max-iterations", type=_positive, metavar="N", help="steps before a turn stops or asks (default 50)")
    _sandbox_flags(parser)
    parser.set_defaults(max_iterations=50)


def _run(parser: argparse.ArgumentParser) -> None:
    """one turn with no interface; stdout gets JSON events, or the answer with --output -"""
    add = parser.add_argument
    add("words", nargs="*", metavar="PROMPT", help="what to do; - as the last word reads the rest from stdin")
    add("--output", metavar="FILE", help="write the final answer there, if the run succeeds; - is stdout")
    add("--output-schema", metavar="FILE", help="fail unless the answer is JSON that fits this JSON Schema")
    add("--max-cost", type=_amount, metavar="USD", help="end the turn when it has cost this much")
    add("--max-tokens", type=_positive, metavar="N", help="end the turn when it has used this many tokens")
    add("--timeout", type=_amount, metavar="SECONDS", help="end the turn after this long")
    add("--fail-on-refusal", action="store_true", help="exit with 1 if anything was refused")
    _conversation_flags(parser)


def _exec(parser: argparse.ArgumentParser) -> None:
    """one shell command through the gate and the sandbox, with no model"""
    add = parser.add_argument
    add("words", nargs="+", metavar="COMMAND", help="after --: shell text, or several words as an argv")
    add("--timeout", type=_positive, metavar="SECONDS", help="end the command after this long (default 3600)")
    add(
        "--path",
        action="append",
        metavar="PATH",
        help="ask to write this path outside the project; read:PATH to read it",
    )
    _sandbox_flags(parser)


def _wrap(parser: argparse.ArgumentParser) -> None:
    """an interactive program, such as another agent, in the sandbox with a terminal of its own"""
    parser.add_argument("words", nargs="+", metavar="COMMAND", help="after --: the program and its arguments")
    _sandbox_flags(parser)


def _acp(parser: argparse.ArgumentParser) -> None:
    """speak the Agent Client Protocol on stdio, for an editor"""
    _model_flags(parser)
    _sandbox_flags(parser)


def _mcp(parser: argparse.ArgumentParser) -> None:
    """list the MCP servers and their tools"""
    _json_flag(parser)
    _sandbox_flags(parser)


def _diff(parser: argparse.ArgumentParser) -> None:
    """what the latest conversation or exec changed, as a patch"""
    add = parser.add_argument
    add("query", nargs="?", metavar="QUERY", help="the conversation with this id or text instead")
    add("--turn", action="store_true", help="only its last turn that changed something")
    add("--stat", action="store_true", help="a line for each file, and for each ignored folder")
    _cwd_flag(parser)


def _undo(parser: argparse.ArgumentParser) -> None:
    """take back the last turn that changed something in this project"""
    parser.add_argument(
        "query", nargs="?", metavar="QUERY", help="the last turn of the conversation with this id or text"
    )
    parser.add_argument("--all", action="store_true", help="take back all of the conversation's turns")
    _cwd_flag(parser)


def _redo(parser: argparse.ArgumentParser) -> None:
    """take back an undo"""
    _cwd_flag(parser)


def _check(parser: argparse.ArgumentParser) -> None:
    """the verdict for an action, without running it"""
    parser.add_argument("action", metavar="ACTION", help="spelled like a rule, such as 'bash:git push -f'")
    _json_flag(parser)
    _rule_flags(parser)


def _rules(parser: argparse.ArgumentParser) -> None:
    """the rules in force, each with its source"""
    parser.add_argument("--forget", action="append", metavar="RULE", help="remove a rule that you saved at a prompt")
    _json_flag(parser)
    _rule_flags(parser)


def _trust(parser: argparse.ArgumentParser) -> None:
    """show what the project's moh.json asks for, and record consent"""
    parser.add_argument("--yes", action="store_true", help="consent without a question")
    _cwd_flag(parser)


def _sessions(parser: argparse.ArgumentParser) -> None:
    """list this project's saved conversations, or show one"""
    parser.add_argument("query", nargs="?", metavar="QUERY", help="show the conversation with this id or text")
    parser.add_argument("--all", action="store_true", help="every project's conversations")
    parser.add_argument("--days", type=_positive, metavar="N", help="only those updated in the last N days")
    _json_flag(parser)
    _cwd_flag(parser)


def _usage(parser: argparse.ArgumentParser) -> None:
    """tokens, costs, tool calls and fallbacks, from saved conversations"""
    add = parser.add_argument
    add("report", nargs="?", choices=["tools", "routes", "export"], help="by default, per model")
    add("--days", type=_positive, metavar="N", help="only events of the last N days")
    add("--format", choices=["csv", "jsonl"], help="the export's format (default csv)")
    add("--from", dest="folder", metavar="DIR", help="read the logs under DIR instead")
    _json_flag(parser)


def _audit(parser: argparse.ArgumentParser) -> None:
    """who ran moh here, and each command, changed file, host and refusal"""
    add = parser.add_argument
    add("--days", type=_positive, metavar="N", help="only events of the last N days")
    add("--all", action="store_true", help="every project's logs")
    add("--from", dest="folder", metavar="DIR", help="read the logs under DIR instead")
    add("--verify", action="store_true", help="check that no line of a log was changed, added or removed")
    add("--head", metavar="HASH", help="with --verify: a run's last hash, which a log must still have")
    _json_flag(parser)
    _cwd_flag(parser)


def _clean(parser: argparse.ArgumentParser) -> None:
    """show what moh keeps for each project, and remove private homes and undo data"""
    add = parser.add_argument
    add("--days", type=_positive, metavar="N", help="only what has not been used for N days")
    add("--conversations", action="store_true", help="remove conversations too")
    add("--yes", action="store_true", help="remove without a question")


def _doctor(parser: argparse.ArgumentParser) -> None:
    """check the settings and the model's key, and try the sandbox on this machine"""
    _json_flag(parser)


def _manual(parser: argparse.ArgumentParser) -> None:
    """the built-in manual"""
    parser.add_argument("page", nargs="?", metavar="PAGE", help="by default, the list of pages")


def _completion(parser: argparse.ArgumentParser) -> None:
    """print a shell completion script"""
    parser.add_argument("shell", choices=["bash", "zsh"])


def _schema(parser: argparse.ArgumentParser) -> None:
    """print the JSON Schema of moh.json"""


_COMMANDS = {
    define.__name__.lstrip("_"): define
    for define in (
        _run,
        _exec,
        _wrap,
        _acp,
        _mcp,
        _diff,
        _undo,
        _redo,
        _check,
        _rules,
        _trust,
        _sessions,
        _usage,
        _audit,
        _clean,
        _doctor,
        _manual,
        _completion,
        _schema,
    )
}

_ADVICE_ON_EXTRA_WORDS = {
    "exec": ". Put -- before the command, as in: moh exec -- ls -l",
    "wrap": ". Put -- before the program, as in: moh wrap -- claude --continue",
    "check": ". Put the action in quotes, as in: moh check 'bash:git push'",
}


def parser() -> argparse.ArgumentParser:
    moh = argparse.ArgumentParser(
        prog="moh",
        description="A coding agent that asks before it acts. With no command, opens the terminal interface.",
        epilog="`moh manual` has the rest.",
        allow_abbrev=False,
    )
    moh.add_argument("--version", action=_Version, nargs=0, help="show the version and exit")
    _conversation_flags(moh)
    commands = moh.add_subparsers(dest="command", title="commands", metavar="COMMAND")
    for name, define in _COMMANDS.items():
        define(commands.add_parser(name, help=define.__doc__, description=define.__doc__, allow_abbrev=False))
    return moh


def _parse_run(run: argparse.ArgumentParser, argv: list[str]) -> argparse.Namespace:
    """Flags may stand between the words of the prompt, wherever that has only one meaning."""
    end = argv.index("--") if "--" in argv else len(argv)
    args, later = run.parse_known_args(argv[:end], argparse.Namespace(command="run"))
    if unknown := [word for word in later if word.startswith("-") and word != "-"]:
        run.error(f"unrecognized arguments: {' '.join(unknown)}")
    words = [*args.words, *later, *argv[end + 1 :]]
    for value, word in pairwise(argv[:end]):
        splits_query = value == args.resume and word in later
        if splits_query or (word in words and len(words) > 1 and _may_be_one_rule(value, word)):
            run.error(f"{word!r} may belong to {value!r} or to the prompt. Put the whole of each in quotes.")
    if args.resume and (not words or _starts_prompt(args.resume, words, argv[:end])):
        words, args.resume = [args.resume, *words], ""
    args.words = words
    return args


def _may_be_one_rule(value: str, word: str) -> bool:
    """With its last word taken for the prompt's, `--allow bash:git status` would allow all of git."""
    return bool(re.fullmatch(r"(--\w+=)?bash:\S+ \S+", f"{value} {word}"))


def _starts_prompt(query: str, words: list[str], argv: list[str]) -> bool:
    """Whether --resume has taken the first of three or more bare words, and that is no id."""
    is_in_a_row = any(argv[at : at + 4] == ["--resume", query, *words[:2]] for at in range(len(argv) - 3))
    return is_in_a_row and not re.search(r"\s|^(?=.*\d)[0-9a-f]{4,}$|^[a-f]{12}$", query)


def _no_such_command(word: str) -> str:
    """People type a prompt, or another agent's command, where moh takes one of its own."""
    if word in ("help", "version", "resume"):
        return f"{word!r} is not a command. Did you mean `moh --{word}`?"
    return (
        f'{word!r} is not a command; `moh --help` lists them. For a task, start `moh` alone, or use moh run "PROMPT".'
    )


def parse(argv: list[str]) -> argparse.Namespace:
    if argv and (define := _COMMANDS.get(argv[0])):  # Building every command's parser takes milliseconds.
        define(one := argparse.ArgumentParser(f"moh {argv[0]}", description=define.__doc__, allow_abbrev=False))
        if define is _run:
            return _parse_run(one, argv[1:])
        args, extra = one.parse_known_args(argv[1:], argparse.Namespace(command=argv[0]))
        if extra:
            one.error(f"unrecognized arguments: {' '.join(extra)}{_ADVICE_ON_EXTRA_WORDS.get(argv[0], '')}")
        return args
    moh = parser()
    if argv and not argv[0].startswith("-"):
        moh.exit(2, f"moh: {_no_such_command(argv[0])}\n")
    args = moh.parse_args(argv)
    if args.command:  # argparse would drop them without a word, and one of them may be a deny.
        moh.error(f"flags go after the command: moh {args.command} {argv[0]} ...")
    return args
