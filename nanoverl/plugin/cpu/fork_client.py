"""What Ray runs in place of Python: `fork_client.py SOCKET SCRIPT ARGUMENT...`. See `forks.py`."""

import json
import os
import socket
import sys

if __name__ == "__main__":
    with socket.socket(socket.AF_UNIX) as server:
        server.connect(sys.argv[1])
        socket.send_fds(server, [b"\n"], [0, 1, 2])
        server.sendall(json.dumps([sys.argv[2:], dict(os.environ), os.getcwd()]).encode() + b"\n")
        server.recv(1)  # returns when the worker ends
