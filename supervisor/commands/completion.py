"""`moh completion`: a shell completion script, made from the command line's own parser."""

from argparse import Namespace

import shtab

from moh.supervisor.arguments import parser


def main(args: Namespace) -> int:
    print(shtab.complete(parser(), args.shell))
    return 0
