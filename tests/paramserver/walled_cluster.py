"""A Ray cluster of network namespaces that reach one another and nothing else. Needs root.

Run what uses it under `WALLS`: that process is the head's machine, and its end takes all others with it.
"""

import os
import socket
import subprocess
import sys
from pathlib import Path

WALLS = ["unshare", "--net", "--uts", "--pid", "--fork", "--mount-proc", "--kill-child"]
HEAD = "10.77.0.1"
# Started by `ray start`, a head would post one usage report even with statistics off.
_HEAD = """
import ray, sys, time
context = ray.init("local", _node_ip_address=sys.argv[1], _temp_dir=sys.argv[2], include_dashboard=False,
                   num_cpus=0, resources={"TPU": 0}, object_store_memory=2**28, logging_level=40)
print(context.address_info["gcs_address"], flush=True)
while sum(node["Alive"] for node in ray.nodes()) < int(sys.argv[3]):
    time.sleep(0.1)
print("ready", flush=True)
time.sleep(3600)
"""
_NODE = """
echo ready; read go; set -e
hostname node$1; ip link set lo up; ip addr add $GUARD_NODE/24 dev inner$1; ip link set inner$1 up
mount -t tmpfs none "$2"
exec "$3" -m ray.scripts.scripts start --block --address $4 --node-ip-address $GUARD_NODE --num-cpus 1 \
    --resources '{"TPU": 0}' --object-store-memory 268435456 > /dev/null
"""


def ip(command):
    subprocess.run(["ip", *command.split()], check=True)


def start(nodes, hidden):
    """Gives the head's address. Only its machine sees the folder `hidden`; link N is named outerN."""
    assert os.getpid() == 1 and [name for _, name in socket.if_nameindex()] == ["lo"]
    subprocess.run(["mount", "-t", "tmpfs", "none", "/mnt"], check=True)
    Path("/mnt/ray_bootstrap_config.yaml").write_text("{}")
    for command in (
        "link set lo up",
        "link add hub type bridge",
        f"addr add {HEAD}/24 dev hub",
        "link set hub up",
    ):
        ip(command)
    os.environ.update(RAY_AUTH_TOKEN=os.urandom(16).hex())
    environment = {**os.environ, "HOME": "/mnt", "RAY_AUTH_MODE": "token", "RAY_USAGE_STATS_ENABLED": "0"}
    environment |= {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "1", "RAY_worker_niceness": "0"}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    head = subprocess.Popen(
        [sys.executable, "-c", _HEAD, HEAD, "/mnt/ray", str(nodes)], env=environment, **pipes
    )
    address = head.stdout.readline().strip()
    for number in range(2, nodes + 1):
        command = [*WALLS, "bash", "-c", _NODE, "node", str(number), hidden, sys.executable, address]
        node = subprocess.Popen(
            command, env={**environment, "GUARD_NODE": f"10.77.0.{number}"}, cwd="/", **pipes
        )
        node.stdout.readline()
        ip(f"link add outer{number} type veth peer name inner{number} netns {node.pid}")
        ip(f"link set outer{number} master hub up")
        print("go", file=node.stdin, flush=True)
    assert head.stdout.readline() == "ready\n"
    return address
