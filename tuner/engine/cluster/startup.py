"""Starts the embedded Ray cluster, which stays on this host, or joins an external one.

By default, Ray listens on the LAN address, and asks cloud metadata addresses where it runs even
with usage statistics off.
"""

import logging
import os
import platform
import secrets
import site
import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tuner.engine.cluster import actor_template
from tuner.errors import ServiceError
from tuner.resources import Resources
from tuner.runtime import collector

LOOPBACK = "127.0.0.1"
# Ray gives its folder the mode 0777. So it lies inside the private scratch folder, beside our own files.
RAY_FOLDER = "ray"

_ENVIRONMENT = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": f"http://{LOOPBACK}:9/",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # despite its name, this is what keeps Ray on loopback
    "GLOO_SOCKET_IFNAME": "lo",
    # Ray's sockets run whatever they are sent, and other users of this machine can reach loopback.
    "RAY_AUTH_MODE": "token",
    # By default Ray's workers, and so trials, would give way to every other process on the machine.
    "RAY_worker_niceness": "0",
    "RAY_task_events_report_interval_ms": "0",  # a record of every call, which only Ray's dashboard reads
    "RAY_event_stats": "0",
    "RAY_enable_metrics_collection": "0",
    "RAY_DEDUP_LOGS": "0",
    "RAY_COLOR_PREFIX": "0",
    # Killing an actor would free none of a trial's memory, which is in a forked process.
    "RAY_memory_monitor_refresh_ms": "0",
    "RAY_worker_oom_score_adjustment": "0",  # by default the kernel would kill an actor as soon as a trial
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    # Nothing is spilled. By default Ray logs an error every 10 s on a disk that is 95% full, however large.
    "RAY_local_fs_capacity_threshold": "1",
    "RAY_ROTATION_MAX_BYTES": str(2**22),  # of each of Ray's own logs. The default is 512 MiB
    "RAY_ROTATION_BACKUP_COUNT": "1",
}

# Most of these are 100 ms by default. One node with long-lived actors does not need that.
_POLLING_PERIODS = (
    "gcs_pull_resource_loads_period_milliseconds",
    "io_context_event_loop_lag_collection_interval_ms",
    "io_context_monitor_probe_interval_ms",
    "local_fs_monitor_interval_ms",
    "ray_events_report_interval_ms",
    "raylet_check_gc_period_milliseconds",
    "raylet_report_resources_period_milliseconds",
    "report_worker_backlog_interval_ms",
)

# Nothing small goes through the object store, and by default it claims 30% of memory.
_OBJECT_STORE_BYTES = 256 * 2**20


def confine(scratch: Path) -> dict[str, Any]:
    """Sets this process up for a cluster that stays on this host, and returns what `ray.init` needs for it.

    Ray reads some settings as it is imported, so that must not have happened yet.
    """
    # With this file in HOME, Ray takes the cluster for one that it launched, and skips the probe.
    (scratch / "ray_bootstrap_config.yaml").write_text("{}")
    for inherited in ("RAY_ADDRESS", "RAY_AUTH_TOKEN", "RAY_AUTH_TOKEN_PATH"):
        os.environ.pop(inherited, None)
    # A bucket's client looks for credentials where AWS's own tools do, an instance's role included.
    if os.environ.get("TUNER_STORAGE", "").startswith("s3://"):
        (scratch / ".aws").symlink_to(Path("~/.aws").expanduser())
    else:
        os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    # Packages installed with --user, and pip's settings, are found through HOME.
    os.environ.setdefault("XDG_CONFIG_HOME", str(Path("~/.config").expanduser()))
    os.environ.update(_ENVIRONMENT, PYTHONUSERBASE=site.getuserbase(), HOME=str(scratch), TMPDIR=str(scratch))
    return {
        "address": "local",
        "object_store_memory": _OBJECT_STORE_BYTES,
        "include_dashboard": False,
        "_node_ip_address": LOOPBACK,
        "_temp_dir": str(scratch / RAY_FOLDER),
    }


@contextmanager
def embedded_cluster(
    slots: int,
    gpus: int | None,
    scratch: Path,
    after_imports: Callable[[], object] = lambda: None,
    host: str = LOOPBACK,
) -> Iterator[dict[str, Resources]]:
    """Without `gpus`, Ray counts them. Nothing of Ray starts until `after_imports` has returned.

    With another `host`, nodes that have RAY_AUTH_TOKEN can join it.
    """
    options = confine(scratch)
    options["_node_ip_address"] = host
    os.environ["RAY_AUTH_TOKEN"] = secrets.token_hex(32)
    # Each list of `requirements` gets a copy of our environment. Ray keeps only 10 GB of those by default.
    os.environ.setdefault("RAY_RUNTIME_ENV_PIP_CACHE_SIZE_GB", "50")
    os.environ.update({f"RAY_{name}": "3000" for name in _POLLING_PERIODS})
    os.environ["OMP_NUM_THREADS"] = "1"  # or importing NumPy would start threads
    with actor_template.as_interpreter(scratch), collector.paused():
        import ray
        from ray._private import services

        # Even without `include_dashboard`, Ray starts one for its usage statistics, and waits for it.
        services.start_api_server = lambda *arguments, **options: ("", None)
        after_imports()
        ray.init(
            num_cpus=slots,
            num_gpus=gpus,
            logging_level=logging.WARNING,
            logging_config=ray.LoggingConfig("JSON"),
            **options,
        )
    try:
        yield {
            ray.get_runtime_context().get_node_id(): Resources(
                slots, int(ray.cluster_resources().get("GPU", 0))
            )
        }
    finally:
        actor_template.flush_logs(scratch)
        ray.shutdown()


def address_towards(peer: str) -> str:
    """This host's address on the route to the peer. No packet is sent."""
    try:
        with socket.socket(type=socket.SOCK_DGRAM) as probe:
            probe.connect((peer, 9))
            own: str = probe.getsockname()[0]
            return "127.0.0.2" if own == LOOPBACK else own  # `ray start` would replace the usual one
    except OSError as error:
        raise ServiceError(f"there is no route to the job's node at {peer}: {error.strerror}") from None


def gpu_ids(count: int) -> list[str]:
    """The ids that Ray gives to the first GPUs of the embedded cluster."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    return visible.split(",")[:count] if visible else [str(number) for number in range(count)]


@contextmanager
def joined_cluster(address: str) -> Iterator[dict[str, Resources]]:
    """Yields no nodes: they are followed as they come and go."""
    quiet = ("RAY_USAGE_STATS_ENABLED", "RAY_DEDUP_LOGS", "RAY_COLOR_PREFIX", "RAY_ENABLE_UV_RUN_RUNTIME_ENV")
    os.environ.update({name: _ENVIRONMENT[name] for name in quiet})
    if address == "local" or "://" in address:
        raise ServiceError("TUNER_RAY_ADDRESS must be the head's HOST:PORT, or `auto`")
    import ray

    try:
        ray.init(address, logging_level=logging.WARNING, logging_config=ray.LoggingConfig("JSON"))
    except Exception as error:  # Ray raises several kinds here
        raise ServiceError(
            f"cannot join the Ray cluster at {address}: {error}\nThis machine must be one of its nodes "
            f"(`ray start --address {address} --num-cpus 0`), with its RAY_AUTH_MODE and RAY_AUTH_TOKEN. "
            f"All nodes need exactly Ray {ray.__version__} and Python {platform.python_version()}"
        ) from None
    try:
        yield {}
    finally:
        ray.shutdown()
