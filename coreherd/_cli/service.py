"""service."""

import importlib
from argparse import ArgumentParser

from coreherd_shared.folder import ClusterFolder
from coreherd_shared.hostnames import parse_host_name, this_host
from coreherd_shared.logs import configure_logging

_MODULES = {
    "gateway": "coreherd_gateway.service",
    "matcher": "coreherd_broker_matcher.service",
    "allocator": "coreherd_allocator.service",
    "agent": "coreherd_node_agent.service",
    "shepherd": "coreherd_node_agent.shepherd",
    "metrics": "coreherd_gateway.exporter",
    "redis": "coreherd._personal.redis_server",
}


def service(parser: ArgumentParser, arguments: list[str]) -> None:
    parser.add_argument("kind", choices=_MODULES)
    parser.add_argument(
        "--host", metavar="NAME", help="agent: its name (default: the short host name)"
    )
    parser.add_argument(
        "--simulate", action="store_true", help="agent: use the declared topology, and do not bind"
    )
    parser.add_argument("--shared", action="store_true", help="gateway: serve every user")
    parsed = parser.parse_args(arguments)
    if parsed.shared and parsed.kind != "gateway":
        parser.error("--shared is for the gateway")
    if parsed.kind != "agent" and (parsed.host or parsed.simulate):
        parser.error("--host and --simulate are for the agent")
    try:
        host = parse_host_name(parsed.host or this_host())
    except ValueError as error:
        parser.error(str(error))
    configure_logging(parsed.kind, host)
    serve = importlib.import_module(_MODULES[parsed.kind]).serve
    extras = {"agent": [host, parsed.simulate], "gateway": [parsed.shared]}
    serve(ClusterFolder(), *extras.get(parsed.kind, []))
