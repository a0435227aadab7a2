"""One node's part of a run under Slurm. It lasts until its input closes. See `slurm.py`."""

import json
import os
import select
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import psutil

from nanoverl.config.environment import tidy_devices
from nanoverl.guardian import guarded
from nanoverl.launch.ray_options import ray_home
from nanoverl.launch.slurm_server import run_server

NEWS = "nanoverl node news: "
POLL_SECONDS = 0.5
# Ray's defaults for these are fixed numbers, on which two jobs that share a node would collide.
_FREE_PORTS = ("--dashboard-agent-listen-port=0", "--min-worker-port=0", "--max-worker-port=0")


def tell(**news: Any) -> None:
    print(NEWS + json.dumps(news) + "\n", end="", flush=True)


def job_goes_on() -> bool:
    """Waits a moment for the input to close."""
    return not select.select([0], [], [], POLL_SECONDS)[0] or bool(os.read(0, 4096))


def run_node(settings: dict[str, Any]) -> None:
    name = os.environ["SLURMD_NODENAME"]
    os.environ.update(settings["variables"])
    tidy_devices(settings["on_cpu"])
    with tempfile.TemporaryDirectory(prefix="nanoverl-") as scratch:
        if name in settings["serving"]:
            run_server(settings, _address_towards([settings["head"]]), Path(scratch), tell, job_goes_on)
        else:
            _run_ray(name, settings, Path(scratch))


def _run_ray(name: str, settings: dict[str, Any], scratch: Path) -> None:
    resources = settings["resources"]
    if name == settings["head"]:
        ip = _address_towards([node for node in settings["nodes"] if node != name])
        command = ["-u", "-m", __spec__.name, json.dumps({"_node_ip_address": ip, **resources})]
    else:
        if not (address := sys.stdin.readline().strip()):
            return
        ip = _address_towards([address.rpartition(":")[0]])
        command = ["-m", "ray.scripts.scripts", "start", "--block", f"--address={address}", *_FREE_PORTS]
        command += [f"--node-ip-address={ip}", f"--node-name={name}", "--disable-usage-stats"]
        command += [f"--{key.replace('_', '-')}={count}" for key, count in resources.items()]
    for interface, addresses in psutil.net_if_addrs().items():
        if any(each.address == ip for each in addresses):  # gloo would go by the host name, which may mean loopback
            os.environ.setdefault("GLOO_SOCKET_IFNAME", interface)
    with guarded([sys.executable, *command], env=os.environ | ray_home(scratch), stdin=subprocess.DEVNULL) as ray:
        while ray.poll() is None:
            if not job_goes_on():
                return
        tell(lost=name, cause=f"Ray ended there with exit code {ray.returncode}")


def _address_towards(hosts: list[str]) -> str:
    """This node's address on the network that leads to the others. A UDP socket finds it without sending."""
    for host in hosts:
        try:
            with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
                probe.connect((host, 9))
                return probe.getsockname()[0]
        except OSError:
            continue  # Slurm's name for a node need not be a host name
    return socket.gethostbyname(socket.gethostname())


def run_head(options: dict[str, Any]) -> None:
    """Through `ray.init`, which picks free ports. `ray start --head` would also report to Ray's usage server."""
    import ray

    name = os.environ["SLURMD_NODENAME"]
    context = ray.init(address="local", include_dashboard=False, log_to_driver=False, _node_name=name, **options)
    tell(address=context.address_info["gcs_address"])
    told = set()
    while True:
        for node in ray.nodes():
            if (state := (node["NodeName"], node["Alive"])) not in told:
                told.add(state)
                if node["Alive"]:
                    tell(joined=node["NodeName"])
                else:
                    tell(lost=node["NodeName"], cause=node.get("DeathReasonMessage") or "it no longer answers Ray")
        time.sleep(POLL_SECONDS)


if __name__ == "__main__":
    if sys.argv[1:]:
        run_head(json.loads(sys.argv[1]))
    elif line := sys.stdin.readline():
        run_node(json.loads(line))
