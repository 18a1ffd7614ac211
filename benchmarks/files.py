"""What a project's data and a trial's files cost on a real service: `python benchmarks/files.py`.

The part `s3` needs SeaweedFS.
"""

import argparse
import hashlib
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from itertools import pairwise
from pathlib import Path
from typing import Any

import psutil

import s3
import tuner
from serving import Service, ask, grid, show, wait_for

PARTS = ("start", "folder", "s3")
KINDS = {"function": {"entrypoint": "train.py:start"}, "script": {"program": "train.py"}}
ROUNDS, TRIALS = 3, 8


def forbid_namespaces() -> None:
    """Start again as a user who is not root and cannot make a user namespace. The host's limit stays."""
    if "NAMESPACES_FORBIDDEN" not in os.environ:
        as_user = 'exec unshare --map-user=1000 --map-group=1000 "$@"'  # takes the one that is allowed
        script = f"echo 1 > /proc/sys/user/max_user_namespaces && {as_user}"
        command = ["unshare", "--map-root-user", "sh", "-c", script, "sh", *sys.orig_argv]
        os.execvpe(command[0], command, os.environ | {"NAMESPACES_FORBIDDEN": "1"})
    if not subprocess.run(["unshare", "--user", "true"], capture_output=True).returncode:
        raise RuntimeError("user namespaces are still allowed")


def new_project(folder: Path) -> Path:
    folder.mkdir()
    shutil.copy(Path(__file__).with_name("files_trial.py"), folder / "train.py")
    return folder


def completed(sweep: tuner.Sweep) -> list[tuner.SweepTrial]:
    trials = sweep.wait(progress=False).trials()
    if errors := [each.error for each in (*trials, sweep) if each.state is not tuner.State.COMPLETED]:
        raise RuntimeError(errors[0])
    return trials


def start_times(folder: Path, files: int, megabytes: int, folders: int) -> None:
    """On one slot, the time from a trial's first line to the next's holds all that is done for a trial."""
    plain, with_data = new_project(folder / "plain"), new_project(folder / "with-data")
    size = megabytes * 10**6 // files
    for number in range(files):
        (path := with_data / f"data/{number % folders}/{number}.bin").parent.mkdir(
            parents=True, exist_ok=True
        )
        path.write_bytes(os.urandom(size))
    os.sync()
    with Service(folder / "home", 1) as service:
        for kind, keys in KINDS.items():
            spec = keys | {"method": "grid", "parameters": {"n": {"values": [*range(TRIALS)]}}}
            first: dict[Path, list[float]] = {plain: [], with_data: []}
            later: dict[Path, list[float]] = {plain: [], with_data: []}
            for project in [plain, with_data] * ROUNDS:
                submitted = time.time()
                trials = completed(service.client.submit(spec, project))
                if {trial.metrics["read"] for trial in trials} != {size if project == with_data else 0}:
                    raise RuntimeError("a trial could not read the data")
                began = [trial.metrics["began"] for trial in trials]
                first[project].append(began[0] - submitted)
                later[project] += [after - before for before, after in pairwise(began)]
            for project in later:
                show(f"{kind}, {project.name}: submission to the first trial", first[project])
                show(f"{kind}, {project.name}: one trial to the next", later[project])
            delay = statistics.median(later[with_data]) - statistics.median(later[plain])
            print(f"{kind}: {delay:+.3f} s with {megabytes:,} MB in {files:,} files (target: 0.2 s)")


def memory(service: Service) -> dict[int, int]:
    """Resident bytes by process id, without mapped files, which the kernel can drop."""
    infos = ask([service.process, *service.descendants()], psutil.Process.memory_info)
    return {process.pid: info.rss - info.shared for process, info in infos.items()}


def steady_memory(service: Service) -> dict[int, int]:
    """A service that has just started is still warming up spare workers."""
    now = memory(service)
    while True:
        time.sleep(3)
        earlier, now = now, memory(service)
        if now.keys() == earlier.keys() and sum((Counter(now) - Counter(earlier)).values()) < 10**6:
            return now


@contextmanager
def memory_rise(service: Service, what: str) -> Iterator[None]:
    """A new process counts whole, and one that shrinks or ends does not make up for another."""
    before, done = Counter(steady_memory(service)), threading.Event()

    def peak() -> Counter[int]:
        most = Counter[int]()
        while not done.wait(0.1):
            most = max(most, Counter(memory(service)) - before, key=Counter.total)
        return most

    with ThreadPoolExecutor(1) as pool:
        sampling = pool.submit(peak)
        try:
            yield
        finally:
            done.set()
    rise = sampling.result()
    print(f"{what}: the service's memory rose by at most {rise.total() / 1e6:.0f} MB (target: 200 MB)")
    names = {process.pid: process.info["name"] for process in psutil.process_iter(["name"])}
    for pid, count in rise.most_common(3):
        name = names.get(pid, "a process that has ended")
        print(f"  {count / 1e6:.0f} MB in {name}{'' if pid in before else ', which is new'}")


def has_trainable(service: Service) -> bool:
    return any("LeaseTrain" in name for name in ask(service.descendants(), psutil.Process.name).values())


def hashes_in(folder: Path) -> dict[str, str]:
    hashes = {}
    for path in filter(Path.is_file, folder.rglob("*")):
        with path.open("rb") as file:
            hashes[path.relative_to(folder).as_posix()] = hashlib.file_digest(file, "sha256").hexdigest()
    return hashes


def keep_and_download(folder: Path, what: str, settings: Mapping[str, str], sizes: dict[str, Any]) -> None:
    spec, listed = grid("train.py:leave", sizes | {"outside": str(folder)}), folder / "hashes.json"
    with Service(folder / "home", 1, settings) as service:
        sweep = service.client.submit(spec, new_project(folder / "project"))
        wait_for(lambda: (folder / "ready").exists() or sweep.refresh().state.ended)
        # Tune starts this actor for any trial that lasts some seconds, so it is no cost of the files.
        wait_for(lambda: has_trainable(service) or sweep.refresh().state.ended)
        with memory_rise(service, f"{what}, keeping"):
            (folder / "go").touch()
            (trial,) = completed(sweep)
            kept = time.time()
        with memory_rise(service, f"{what}, downloading"):
            began = time.monotonic()
            trial.download_files(folder / "out")
            seconds = time.monotonic() - began
        written = json.loads(listed.read_text())
        if trial.files.keys() != written.keys() or hashes_in(folder / "out") != written:
            raise RuntimeError(f"{len(trial.files):,} of {len(written):,} files were kept, or some differ")
    print(
        f"{what}: {sizes['mebibytes']:,} MiB and {sizes['files']:,} small files were kept in "
        f"{kept - listed.stat().st_mtime:.1f} s, and downloaded equal in {seconds:.1f} s"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--data-files", type=int, default=100_000, help="In the project, for `start`.")
    parser.add_argument("--data-megabytes", type=int, default=5000, help="Their total size.")
    parser.add_argument("--data-folders", type=int, default=100, help="Among which they are spread.")
    parser.add_argument("--left-files", type=int, default=20_000, help="Small files that the trial leaves.")
    parser.add_argument("--left-mebibytes", type=int, default=3072, help="The size of its large file.")
    parser.add_argument("--no-namespaces", action="store_true", help="Not as root, and with none allowed.")
    options = parser.parse_args()
    if options.no_namespaces:
        forbid_namespaces()
    for part in options.parts:
        with ExitStack() as stack:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            if part == "start":
                start_times(folder, options.data_files, options.data_megabytes, options.data_folders)
            else:
                settings = stack.enter_context(s3.bucket()) if part == "s3" else {}
                sizes = {"files": options.left_files, "mebibytes": options.left_mebibytes}
                keep_and_download(folder, part, settings, sizes)


if __name__ == "__main__":
    main()
