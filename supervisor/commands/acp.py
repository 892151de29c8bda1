"""`moh acp`: the Agent Client Protocol on stdio, for an editor."""

from argparse import Namespace

from moh.supervisor.clients.acp.rpc import RpcConnection, take_stdio
from moh.supervisor.clients.acp.server import Server
from moh.supervisor.clients.signals import run_until_signal


def main(args: Namespace) -> int:
    return run_until_signal(Server(args, RpcConnection(*take_stdio())).run)
