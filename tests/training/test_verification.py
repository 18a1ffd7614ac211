"""What `tuner verify` finds, on the shipped workloads and on trials with a known fault."""

import gzip
import pickle
import struct

import numpy as np
import pytest

from support import ROOT, TRIALS, need
from tuner.client.submission import Submission
from tuner.errors import TrainingError
from tuner.runtime.launch import Job, Launch
from tuner.runtime.methods import Methods
from tuner.spec import loading, sampling
from tuner.training.verify import device, verification
from tuner_workloads import cifar, fashion


@pytest.fixture
def verify(local_cluster, tmp_path):
    def verify(entrypoint, params=None, steps=9, methods=None):
        source = entrypoint.partition(":")[0]
        job = Job(0, 0, params or {}, 4, folder=tmp_path / "runs", methods=methods or Methods())
        launch = Launch(job, entrypoint, source if source.endswith(".py") else None, None, TRIALS)
        return verification.verify(local_cluster, launch, steps)

    return verify


@pytest.fixture(scope="module")
def small_fashion(tmp_path_factory):
    need(fashion.DEBIAN_FOLDER.is_dir(), "Debian's dataset-fashion-mnist package")
    folder, (pixels, labels) = tmp_path_factory.mktemp("fashion"), fashion.load(fashion.DEBIAN_FOLDER, "t10k")
    for name, array in (("images-idx3", pixels[:100, 0]), ("labels-idx1", labels[:100].byte())):
        head = struct.pack(f">xxBB{array.dim()}I", 8, array.dim(), *array.shape)
        for part in ("train", "t10k"):
            (folder / f"{part}-{name}-ubyte").write_bytes(head + array.numpy().tobytes())
    return folder


@pytest.fixture
def generated_cifar(tmp_path):
    rng = np.random.default_rng(0)
    for name in [*(f"data_batch_{i}" for i in range(1, 6)), "test_batch"]:
        batch = {
            "data": rng.integers(256, size=(6, 3072), dtype=np.uint8),
            "labels": rng.integers(10, size=6).tolist(),
        }
        (tmp_path / name).write_bytes(pickle.dumps(batch, protocol=2))
    return tmp_path


@pytest.mark.parametrize(
    ("config", "changes"),
    [
        *(
            (path.stem, {})
            for path in sorted((ROOT / "configs").glob("*.yaml"))
            if path.stem not in ("cifar10", "boosting")
        ),
        ("cifar10", {"model": "resnet18"}),
        ("cifar10", {"model": "vgg16"}),
    ],
)
@pytest.mark.isolated
def test_every_shipped_workload_is_reproducible(request, verify, generated_cifar, config, changes):
    spec = loading.load_file(ROOT / "configs" / f"{config}.yaml").spec
    if "fashion" in spec.entrypoint:
        changes = {"data": str(request.getfixturevalue("small_fashion")), "batch_size": 16}
    if config == "cifar10":
        changes = changes | {"data": str(generated_cifar), "batch_size": 8}
    params = next(sampling.samples(spec)) | changes

    result = verify(spec.entrypoint, params, steps=3, methods=spec.methods(params))

    assert [(run.run, run.difference) for run in result.runs] == [("resized", None), ("resumed", None)]
    assert (result.reproducible, result.steps, result.cause, result.warnings) == (True, 3, None, [])


@pytest.mark.parametrize(
    ("function", "params", "resumed", "cause"),
    [
        ("schedule_in_a_library", {}, (2, "model.0.weight differs"), "a library's own variables"),
        ("private_generator", {"seed": None, "processes": 0}, (1, "model.0"), "generator with no seed"),
    ],
)
def test_a_fault_is_named_with_its_first_effect_and_its_cause(verify, function, params, resumed, cause):
    result = verify(f"faults.py:{function}", params)
    found = {run.run: run.difference for run in result.runs}["resumed"]
    assert not result.reproducible
    assert (found and (found.step, found.what[: len(resumed[1])])) == resumed
    assert cause in result.cause


@pytest.mark.parametrize(
    ("function", "params", "names"),
    [
        (
            "private_generator",
            {"seed": 1, "processes": 1},
            ["`rng` carries over", "`rng` changes in the loader's"],
        ),
        ("sum_over_own_shards", {}, ["`seen` carries over"]),
    ],
)
def test_what_only_costs_time_is_reproducible_and_is_warned_of(verify, function, params, names):
    result = verify(f"faults.py:{function}", params)
    assert result.reproducible
    assert all(name in warning for name, warning in zip(names, result.warnings, strict=True))


def test_a_function_without_steps_is_compared_with_a_rerun(verify):
    assert verify("plain.py:scores", {"scores": ["nan"]}).reproducible
    assert "the metric 'pid'" in verify("plain.py:unrepeatable").runs[0].difference.what


def test_a_trial_that_fails_by_itself_shows_its_traceback(verify):
    with pytest.raises(TrainingError, match="RuntimeError: <b>boom"):
        verify("faults.py:by_name", {"kind": "raises"})


def test_fashion_mnist_reads_the_same_from_plain_and_gzipped_files(tmp_path):
    need(fashion.DEBIAN_FOLDER.is_dir(), "Debian's dataset-fashion-mnist package")
    for path in fashion.DEBIAN_FOLDER.glob("t10k*.gz"):
        (tmp_path / path.stem).write_bytes(gzip.decompress(path.read_bytes()))
    pixels, labels = fashion.load(tmp_path, "t10k")
    assert (pixels.shape, labels.bincount().tolist()) == ((10_000, 1, 28, 28), [1000] * 10)
    assert pixels.equal(fashion.load(fashion.DEBIAN_FOLDER, "t10k")[0])


def test_cifar_is_read_as_torchvision_reads_it(generated_cifar, monkeypatch):
    monkeypatch.setattr(cifar.CIFAR10, "base_folder", "")
    monkeypatch.setattr(
        cifar.CIFAR10, "_check_integrity", lambda self: True
    )  # these images have other checksums
    monkeypatch.setattr(cifar.CIFAR10, "_load_meta", lambda self: None)
    reference = cifar.CIFAR10(generated_cifar, train=False)
    pixels, labels = cifar.load(generated_cifar, ["test_batch"])
    assert np.array_equal(pixels.permute(0, 2, 3, 1), reference.data)
    assert labels.tolist() == reference.targets


@pytest.mark.parametrize(
    ("source", "workers", "has_gpu", "expected"),
    [
        ("import torch", {}, True, 1),
        ("import torch", {}, False, 0),
        ("import torch", {"gpus": 0}, True, 0),
        ("import json", {}, True, 0),
        ("import json", {"gpus": 0.5}, True, 0.5),
    ],
)
def test_it_runs_on_the_device_that_a_service_would_give(
    tmp_path, monkeypatch, source, workers, has_gpu, expected
):
    (tmp_path / "train.py").write_text(source)
    sweep = Submission.prepare({"program": "train.py", "method": "grid", "workers": workers}, tmp_path, None)
    monkeypatch.setattr("torch.cuda.is_available", lambda: has_gpu)
    assert device.gpus_for(sweep.spec, sweep.archive) == expected
