"""Every idiom gives the undisturbed result after a growth, a pause and a kill."""

import importlib
import pickle
import re
import sys
from types import SimpleNamespace

import pytest
import torch

import idioms
import tuner
from support import ROOT
from tuner.runtime.protocol import Outcome
from tuner.training.state.object_graph.holders import Holders
from tuner.training.state.object_graph.roots import Roots
from tuner.training.state.source import user_code
from tuner.training.verify.local_cluster import Change

KEPT = """
    sam lookahead module_attributes dropout_schedule unfreezing pruning warm_up_by_step_index tracked_swa
    gan_with_two_optimizers tracked_early_stopping timers progress_bars_and_logs temporaries
    own_validation_loop caches generator_seeded_in_each_step timer_in_the_shard_loop bar_for_each_epoch
    values_left_by_the_forward_pass scripted_teacher
    best_so_far ema_model ema_dict swa scheduler warm_up_by_counter global_counter counter_in_a_closure
    early_stopping mean_loss_of_an_epoch history_that_is_returned replay_buffer mixup_with_its_own_generator
    curriculum hard_example_mining trainer_class forgotten_state optimizer_of_its_own large_arrays
    object_with_slots weights_that_are_not_copied stream_with_its_own_generator
    sampler_that_follows_the_loss prepared_loader scheduler_made_in_the_loop
""".split()  # noqa: SIM905
# With a part of the warning.
NOT_SAVED = {
    "warm_up_by_enumerate": "`number` counts the steps",
    "second_loader": "`unlabelled` is an iterator",
    "zipped_with_a_loader": "`zip` around the steps",
    "loop_around_the_steps": "the loop over `epoch`",
    "hook_added_later": "`model` gains or loses",
    "layer_added_later": "`model` gains or loses",
    "function_made_in_the_loop": "`rate` changes during training, and cannot be pickled",
    "stream_that_training_changes": "shift`, which its training data reads, changes",
    "curriculum_with_persistent_workers": "scale` has changed since the loader's processes",
    "generator_in_a_loaders_process": "`NOISE` changes in the loader's processes",
}
TIED = {
    "hidden_state_in_a_module": "`hidden` carries over from shard to shard",
    "hidden_state_in_a_variable": "`hidden` carries over from shard to shard",
    "state_set_by_another_method": "`earlier` carries over from shard to shard",
    "state_in_a_second_shard_loop": "`earlier` carries over from shard to shard",
    "sum_over_shards": "`total` carries over from shard to shard",
    "meter_in_the_shard_loop": "`meter` carries over from shard to shard",
    "last_shards_loss": "`loss` is left over from the shard loop",
    "generator_in_a_transform": "`NOISE` carries over from sample to sample",
    "embedding_with_max_norm": "model.0.weight.data.renorm_",
    "codebook_updated_in_forward": "`model.bias` is changed in place",
    "teacher_in_training_mode": "`teacher.1.running_mean` is changed inside the shard loop",
}


def result_of(run):
    assert (run.ended.outcome, run.inexact) == (Outcome.COMPLETED, None), run.ended.error
    return run.ended.digest, [(report.step, report.metrics) for report in run.reports], run.files


@pytest.fixture
def disturb(perform, tmp_path):
    """The trial is offered a worker at step 4, paused at step 7 if it agrees, and killed in step 9."""

    def disturb(idiom):
        changes = {4: Change(2), 7: Change(1, restart=True, is_optional=True)}
        params = {"idiom": idiom, "killed": str(tmp_path / "killed")}
        run = perform("idioms.py:run", changes, params, crashes=1)
        local = tuner.run_local(getattr(importlib.reload(idioms), idiom), {})  # with new globals
        reports = list(zip(local.report_steps, local.reports, strict=True))
        files = perform("idioms.py:run", {}, {"idiom": idiom}).files if local.files else {}
        assert (result_of(run), run.crashes) == ((local.digest, reports, files), 1)
        run.saved = [path.name for path in tmp_path.glob("run-0/step-7.pt")]
        return run

    return disturb


@pytest.mark.parametrize("idiom", KEPT)
def test_what_a_loop_carries_is_kept_whether_or_not_it_is_tracked(disturb, idiom):
    run = disturb(idiom)
    assert (run.warnings, len(run.resizes), run.saved) == ([], 1, ["step-7.pt"])


@pytest.mark.parametrize("idiom", NOT_SAVED)
def test_what_cannot_be_saved_gets_no_checkpoint_and_no_worker_and_is_replayed(disturb, idiom):
    run = disturb(idiom)
    assert (run.resizes, run.saved) == ([], [])
    assert NOT_SAVED[idiom] in run.warnings[-1]


@pytest.mark.parametrize("idiom", TIED)
def test_what_depends_on_a_workers_shards_is_saved_and_stays_on_one_worker(disturb, idiom):
    run = disturb(idiom)
    assert (run.resizes, run.saved) == ([], ["step-7.pt"])
    assert [TIED[idiom] in warning for warning in run.warnings] == [True], run.warnings


def test_a_pause_that_cannot_be_declined_saves_nothing_and_is_replayed(perform):
    plain, run = (perform("idioms.py:second_loader", each) for each in ({}, {7: Change(1, restart=True)}))
    assert (result_of(run), run.restarts) == (result_of(plain), {7})


def test_a_worker_that_is_offered_before_the_first_step_waits_for_the_check_of_a_shard(perform):
    names = ("hidden_state_in_a_module", "caches")
    tied, free = (perform(f"idioms.py:{name}", {}, workers=2, least=1) for name in names)
    assert (tied.bytes_sent, tied.inexact, free.bytes_sent > 0) == (0, None, True)


def test_a_trial_that_must_have_several_workers_and_depends_on_them_is_not_exact(perform):
    assert "`hidden` carries over" in perform("idioms.py:hidden_state_in_a_module", {}, workers=2).inexact


@pytest.mark.parametrize("idiom", ["weights_that_are_not_copied", "pruning", "caches"])
def test_the_checks_of_later_shards_give_no_false_alarm(perform, idiom):
    assert perform("idioms.py:run", {}, {"idiom": idiom, "checks_every_shard": True}).warnings == []


def test_with_one_shard_nothing_depends_on_the_workers(perform):
    assert perform("idioms.py:hidden_state_in_a_variable", {}, shards=1).warnings == []


def test_a_loop_without_source_is_kept(perform):
    run = perform("faults.py:without_source", {2: Change(1, restart=True)})
    assert ([report.metrics["count"] for report in run.reports], run.warnings) == ([1, 2, 3, 4], [])


def test_a_checkpoint_has_no_data_temporary_cache_or_module_that_has_not_changed(perform, tmp_path):
    perform("faults.py:with_large_constants", {2: Change(1, restart=True)})
    assert (tmp_path / "run-0/step-2.pt").stat().st_size < 30_000
    assert torch.load(tmp_path / "run-0/step-2.pt", weights_only=True)["state"].keys() == {
        "model",
        "optimizer",
    }


def test_a_checkpoint_of_release_0_1_0_goes_on_with_the_attributes_that_it_has(perform, tmp_path):
    plain = perform("idioms.py:dropout_schedule", {7: Change(1, restart=True)})
    saved = torch.load(path := tmp_path / "run-0/step-7.pt")
    for key in ("epoch_start", "is_known_untied", "frozen", "trainable", "untracked", "buffers"):
        del saved["resume"][key]
    rate = {"__pickled__": pickle.dumps(pickle.dumps(0.2))}
    saved["resume"]["attributes"] = {("model.0", "p"): (rate, False)}
    torch.save(saved, path)
    assert result_of(perform("idioms.py:dropout_schedule", {}, resumes=path))[0] == plain.ended.digest


def test_a_users_module_may_have_the_name_of_a_tracked_object(monkeypatch):
    monkeypatch.setitem(sys.modules, "model", SimpleNamespace(WIDTH=8))
    monkeypatch.setattr(user_code, "modules", lambda: ["model"])
    roots, layer = Roots(), torch.nn.Dropout()
    roots.loaders, roots.roots = [[]], {"model": layer}
    assert Holders(roots).by_path["model"].owner is layer


def test_a_package_that_is_installed_beside_the_code_is_a_library(tmp_path, monkeypatch):
    (tmp_path / "vendored-1.dist-info").mkdir()
    (tmp_path / "vendored-1.dist-info/RECORD").write_text("vendored.py,sha256=x,0\n")
    monkeypatch.syspath_prepend(tmp_path)
    for name in ("vendored", "beside_it"):
        monkeypatch.setitem(sys.modules, name, SimpleNamespace(__file__=str(tmp_path / f"{name}.py")))
    assert (user_code.is_users("vendored"), user_code.is_users("beside_it")) == (False, True)


def test_the_manual_lists_every_idiom_that_costs_time():
    listed = set(re.findall(r"`(\w+)`", (ROOT / "docs/exactness.md").read_text()))
    assert {*NOT_SAVED, *TIED} - listed == set()
