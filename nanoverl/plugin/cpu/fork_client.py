"""What Ray runs to start a worker: `fork_client.py SCRIPT ARGUMENT...`. See `forks.py`."""

import json
import os
import socket
import sys

ADDRESS = "NANOVERL_FORK_SERVER"

if __name__ == "__main__":
    with socket.socket(socket.AF_UNIX) as server:
        server.connect(os.environ[ADDRESS])
        socket.send_fds(server, [b"\n"], [0, 1, 2])
        server.sendall(json.dumps([sys.argv[1:], dict(os.environ), os.getcwd()]).encode() + b"\n")
        server.recv(1)  # returns when the worker ends
