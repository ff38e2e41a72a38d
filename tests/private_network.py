"""TensorFlow's server listens on every interface, so workers run where only loopback exists."""

import json
import shutil
import socket
import subprocess

PREFIX = ["unshare", "-rn", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]


def is_allowed():
    if not shutil.which("unshare"):
        return False
    return subprocess.run([*PREFIX, "true"], capture_output=True).returncode == 0


def tf_config(index):
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "not in a private network"
    workers = ["127.0.0.1:2221", "127.0.0.1:2222"]
    return json.dumps({"cluster": {"worker": workers}, "task": {"type": "worker", "index": index}})
