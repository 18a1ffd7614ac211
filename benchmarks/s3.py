"""A bucket on SeaweedFS, whose program `weed` must be on the path. The tests' moto holds files in memory."""

import json
import socket
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import httpx

from serving import wait_for

_PORTS = [f"-{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]


@contextmanager
def bucket() -> Iterator[dict[str, str]]:
    """Yields the environment variables with which a service stores its files there. It is on loopback."""
    with ExitStack() as probes:
        free = {name: probes.enter_context(socket.create_server(("127.0.0.1", 0))) for name in _PORTS}
        ports = {name: probe.getsockname()[1] for name, probe in free.items()}
    address = f"127.0.0.1:{ports['-s3.port']}"
    keys = {"name": "tuner", "credentials": [{"accessKey": "key", "secretKey": "key"}]}
    users = [each | {"actions": ["Admin"]} for each in (keys, {"name": "anonymous"})]
    command = [
        "weed",
        "server",
        "-s3",
        "-dir=.",
        "-ip=127.0.0.1",
        "-master.telemetry=false",
        "-volume.max=32",
    ]
    command += ["-s3.config=users.json", "-s3.port.iceberg=0", *(f"{n}={port}" for n, port in ports.items())]
    command += ["-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock"]

    def make_bucket() -> bool:
        with suppress(httpx.TransportError):
            return httpx.put(f"http://{address}/bucket", trust_env=False).is_success
        return False

    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "users.json").write_text(json.dumps({"identities": users}))
        with subprocess.Popen(command, cwd=folder, stderr=subprocess.DEVNULL) as server:
            try:
                wait_for(make_bucket)
                yield {
                    "TUNER_STORAGE": f"s3://bucket/t?endpoint_override={address}&scheme=http&region=us-east-1",
                    "AWS_ACCESS_KEY_ID": "key",
                    "AWS_SECRET_ACCESS_KEY": "key",
                    "AWS_EC2_METADATA_DISABLED": "true",
                }
            finally:
                server.kill()
                for port in ports.values():
                    for left in Path("/tmp").glob(f"seaweedfs-*-grpc-{port}.sock"):
                        left.unlink()
