"""What all the MCP servers of a conversation share."""

import trio
from msgspec import Struct

from moh.supervisor.conversations.journal import Journal
from moh.supervisor.gate.mcp import ServerGate
from moh.supervisor.sandbox.jails import Jails
from moh.supervisor.sandbox.monitor import Monitor
from moh.supervisor.sandbox.setup import SandboxSetup


class ServerContext(Struct, frozen=True):
    setup: SandboxSetup
    jails: Jails
    gate: ServerGate
    monitor: Monitor
    journal: Journal
    nursery: trio.Nursery
