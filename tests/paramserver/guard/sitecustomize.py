"""Loaded by every Python process of a test's Ray. It stands in for the two calls that reach outwards.

Each use of them, and each socket call to another address, is stopped and noted in $GUARD_LOG.
$GUARD_NODE is a cluster node's own address, and makes that node's network count as inside.
"""

import importlib.machinery
import os
import sys

NODE = os.environ.get("GUARD_NODE")
INSIDE = ("127.", "::1", "::ffff:127.", "localhost", *([NODE.rpartition(".")[0] + "."] if NODE else []))


def note(line):
    with open(os.environ["GUARD_LOG"], "a") as log:
        log.write(line + "\n")


def ask_the_clouds():
    note("outside: metadata services")
    return "unknown"


def find_outward_address(address=None):
    note("node address" if NODE else "outside: public DNS")
    return NODE or "127.0.0.1"


def audit(event, arguments):
    if event in ("socket.connect", "socket.sendto") and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    elif event in ("socket.getaddrinfo", "socket.gethostbyname"):
        host = arguments[0]
    else:
        return
    if host and not str(host).startswith(INSIDE):
        note(f"outside: {event} {host}")
        raise OSError(f"{host} is outside the test")


class Mocks:
    targets = (
        ("ray._common.usage.usage_lib", "get_cloud_from_metadata_requests", ask_the_clouds),
        ("ray._common.network_utils", "node_ip_address_from_perspective", find_outward_address),
    )

    def find_spec(self, name, path, target=None):
        for module_name, function, mock in self.targets:
            if name == module_name:
                return self.mocked(importlib.machinery.PathFinder.find_spec(name, path), function, mock)
        return None

    @staticmethod
    def mocked(spec, function, mock):
        execute = spec.loader.exec_module

        def execute_and_mock(module):
            execute(module)
            getattr(module, function)  # fails if a new Ray has moved it
            setattr(module, function, mock)
            note(f"mocked {function} in {os.path.basename(sys.argv[0])}")

        spec.loader.exec_module = execute_and_mock
        return spec


sys.meta_path.insert(0, Mocks())
sys.addaudithook(audit)
