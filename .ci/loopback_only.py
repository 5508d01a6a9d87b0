"""Runs a command in a network namespace that has only loopback, if this user may make one.

Ray and torch-xla contact outside addresses by default. Where no namespace can be made, the command runs
without one, and the tests marked `ray` skip because they see another interface.
"""

import fcntl
import os
import shutil
import socket
import struct
import subprocess
import sys

SIOCSIFFLAGS, IFF_UP = 0x8914, 1  # from netdevice(7)
# Root needs no user namespace. Anyone else becomes root inside one.
WAYS = (["unshare", "--net"], ["unshare", "--map-root-user", "--net"])


def bring_loopback_up() -> None:
    with socket.socket() as handle:
        fcntl.ioctl(handle, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))


def namespace_prefix() -> list[str]:
    """The words that put a command in a new namespace, or none if there is no way."""
    reason = "unshare is not installed"
    if shutil.which("unshare"):
        for way in WAYS:
            prefix = [*way, sys.executable, __file__, "--inside"]
            trial = subprocess.run([*prefix, "true"], capture_output=True, text=True)
            if trial.returncode == 0:
                return prefix
            reason = trial.stderr.strip()
    print(f"Cannot make a network namespace: {reason}", file=sys.stderr)
    return []


if __name__ == "__main__":
    if sys.argv[1] == "--inside":
        bring_loopback_up()
        command = sys.argv[2:]
    else:
        command = [*namespace_prefix(), *sys.argv[1:]]
    os.execvp(command[0], command)
