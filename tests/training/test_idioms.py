"""Every idiom is exact, or is flagged. None differs in silence."""

import re
import sys
from types import SimpleNamespace

import pytest

from support import ROOT
from tuner.runtime.protocol import Outcome
from tuner.training.untracked import user_code
from tuner.training.verify.local_cluster import Change

EXACT = [
    "sam",
    "lookahead",
    "module_attributes",
    "dropout_schedule",
    "unfreezing",
    "pruning",
    "warm_up_by_step_index",
    "tracked_swa",
    "gan_with_two_optimizers",
    "tracked_early_stopping",
    "timers",
    "progress_bars_and_logs",
    "temporaries",
    "own_validation_loop",
    "caches",
    "generator_seeded_in_each_step",
]
# The variable that the warning names, and a part of its advice.
CARRIED_OVER = {
    "best_so_far": ("best", "state = trial.track(best=best)"),
    "ema_model": ("average", "trial.track(average=average)"),
    "ema_dict": ("shadow", "trial.track(shadow=shadow)"),
    "swa": ("average", "trial.track(average=average)"),
    "scheduler": ("schedule", "trial.track(schedule=schedule)"),
    "warm_up_by_counter": ("updates", "state.updates"),
    "warm_up_by_enumerate": ("number", "step.index"),
    "global_counter": ("SEEN", "state.SEEN"),
    "counter_in_a_closure": ("updates", "state.updates"),
    "early_stopping": ("stopper.best", "trial.track(stopper=stopper)"),
    "mean_loss_of_an_epoch": ("losses", "trial.track(losses=losses)"),
    "history_that_is_returned": ("history", "trial.track(history=history)"),
    "replay_buffer": ("buffer", "trial.track(buffer=buffer)"),
    "mixup_with_its_own_generator": ("generator", "trial.track(generator=generator)"),
    "second_loader": ("unlabelled", "prepare_data_loader"),
    "curriculum": ("loader.dataset.scale", "trial.track(dataset=loader.dataset)"),
    "hard_example_mining": ("sampler.weights", "trial.track(weights=sampler.weights)"),
    "trainer_class": ("self.best", "state = trial.track(best=self.best)"),
    "hook_added_later": ("model", "before the loop"),
}
PER_WORKER = {
    "hidden_state_in_a_module": ("model.0.hidden", "register_buffer"),
    "hidden_state_in_a_variable": ("hidden", "register_buffer"),
    "sum_over_shards": ("total", "step.record"),
    "meter_in_the_shard_loop": ("meter.count", "step.record"),
    "last_shards_loss": ("loss", "step.loss"),
    "generator_in_a_transform": ("NOISE", "global generators"),
    "embedding_with_max_norm": ("model.0.weight", "renorm_"),
    "codebook_updated_in_forward": ("model.bias", "after `optimizer.step()`"),
}
FLAGGED = CARRIED_OVER | PER_WORKER | {"layer_added_later": ("model", "before the loop")}


def result_of(run):
    assert run.ended.outcome is Outcome.COMPLETED, run.ended.error
    return run.ended.digest, [(report.step, report.metrics) for report in run.reports], run.files


@pytest.mark.parametrize("idiom", EXACT)
def test_an_idiom_that_needs_no_warning_is_resized_and_paused_exactly(perform, idiom):
    undisturbed = perform(f"idioms.py:{idiom}", {})
    changes = {4: Change(2, is_optional=True), 7: Change(1, restart=True, is_optional=True)}
    disturbed = perform(f"idioms.py:{idiom}", changes)
    assert (undisturbed.suspects, disturbed.suspects, disturbed.inexact) == ([], [], None)
    assert "cannot be analysed" not in undisturbed.output
    assert (result_of(disturbed), len(disturbed.resizes)) == (result_of(undisturbed), 1)


@pytest.mark.parametrize("idiom", FLAGGED)
def test_untracked_state_is_named_and_is_lost_only_on_request_and_never_in_silence(perform, idiom):
    entrypoint, (name, advice) = f"idioms.py:{idiom}", FLAGGED[idiom]
    undisturbed = perform(entrypoint, {})
    ((found, remedy),) = {(suspect.name, suspect.remedy) for suspect in undisturbed.suspects[-1:]}
    assert (found, advice in remedy, undisturbed.inexact) == (name, True, None), undisturbed.suspects
    assert {suspect.name for suspect in undisturbed.suspects} == {name}

    unasked = perform(entrypoint, {4: Change(2, is_optional=True), 7: Change(1, True, is_optional=True)})
    assert (result_of(unasked), unasked.resizes, unasked.inexact) == (result_of(undisturbed), [], None)

    asked = perform(entrypoint, {4: Change(2)} if idiom in PER_WORKER else {7: Change(1, restart=True)})
    if idiom == "layer_added_later":  # no checkpoint could hold it, so the trial has started again
        assert (result_of(asked), asked.inexact) == (result_of(undisturbed), None)
    else:
        assert asked.ended.outcome is Outcome.FAILED or result_of(asked) != result_of(undisturbed)
        assert f"`{name}`" in asked.inexact


@pytest.mark.parametrize(
    ("idiom", "changes"),
    [
        ("best_so_far", {2: Change(1, restart=True)}),  # `best` has not changed yet
        ("best_so_far", {4: Change(2)}),  # only the first worker saves files, and it keeps `best`
        ("mean_loss_of_an_epoch", {6: Change(1, restart=True)}),  # the list is empty again
        ("hidden_state_in_a_module", {4: Change(1, restart=True)}),  # checkpoints have the attribute
        ("embedding_with_max_norm", {4: Change(1, restart=True)}),
    ],
)
def test_a_flagged_trial_stays_exact_if_nothing_was_lost(perform, idiom, changes):
    disturbed = perform(f"idioms.py:{idiom}", changes)
    assert (result_of(disturbed), disturbed.inexact) == (result_of(perform(f"idioms.py:{idiom}", {})), None)


def test_with_one_shard_nothing_depends_on_the_workers(perform):
    assert perform("idioms.py:hidden_state_in_a_module", {}, shards=1).suspects == []
    (suspect,) = perform("idioms.py:hidden_state_in_a_variable", {}, shards=1).suspects
    assert "trial.track(hidden=hidden)" in suspect.remedy


def test_a_loop_without_source_has_all_its_variables_watched(perform):
    run = perform("faults.py:without_source", {2: Change(1, restart=True)})
    assert ("cannot be analysed" in run.output, "`count`" in run.inexact) == (True, True)


def test_a_loop_that_takes_too_long_to_analyse_has_all_its_variables_watched(perform):
    run = perform("faults.py:with_many_paths", {2: Change(1, restart=True)})
    assert ("it is too large" in run.output, "`count`" in run.inexact) == (True, True)


def test_a_package_that_is_installed_beside_the_code_is_a_library(tmp_path, monkeypatch):
    (tmp_path / "vendored-1.dist-info").mkdir()
    (tmp_path / "vendored-1.dist-info/RECORD").write_text("vendored.py,sha256=x,0\n")
    monkeypatch.syspath_prepend(tmp_path)
    for name in ("vendored", "beside_it"):
        monkeypatch.setitem(sys.modules, name, SimpleNamespace(__file__=str(tmp_path / f"{name}.py")))
    assert (user_code.is_users("vendored"), user_code.is_users("beside_it")) == (False, True)


def test_the_manual_lists_every_idiom():
    listed = set(re.findall(r"`(\w+)`", (ROOT / "docs/exactness.md").read_text()))
    assert {*EXACT, *FLAGGED} - listed == set()
