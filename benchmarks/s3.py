"""A bucket on moto's S3 server, which runs on loopback in a process of its own."""

import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache

import httpx


@contextmanager
def bucket() -> Iterator[dict[str, str]]:
    """Yields the environment variables with which a service stores its files there."""
    with subprocess.Popen([sys.executable, __file__], stdout=subprocess.PIPE, text=True) as server:
        try:
            assert server.stdout
            address = f"127.0.0.1:{int(server.stdout.readline())}"
            httpx.put(f"http://{address}/bucket", timeout=120, trust_env=False).raise_for_status()
            yield {
                "TUNER_STORAGE": f"s3://bucket/tuner?endpoint_override={address}&scheme=http&region=us-east-1",
                "AWS_ACCESS_KEY_ID": "key",
                "AWS_SECRET_ACCESS_KEY": "key",
                "AWS_EC2_METADATA_DISABLED": "true",
            }
        finally:
            server.kill()


def _serve() -> None:
    import logging

    from moto.s3.models import FakeKey
    from moto.server import ThreadedMotoServer

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    # moto reads a whole object from its disk for each range of it that is asked for.
    value = vars(FakeKey)["value"]
    FakeKey.value = value.getter(lru_cache(maxsize=1)(value.fget))  # type: ignore[method-assign]
    (server := ThreadedMotoServer("127.0.0.1", 0, verbose=False)).start()
    print(server.get_host_and_port()[1], flush=True)
    threading.Event().wait()


if __name__ == "__main__":
    _serve()
