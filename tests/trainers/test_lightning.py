"""A Lightning script, unchanged, on real worker processes."""

from types import SimpleNamespace

import pytest
import torch

from trainer_runs import CHANGES, assert_equal, assert_same, inherit, reported, result_of
from tuner.metrics import Objective
from tuner.runtime.protocol import Outcome
from tuner.training.state import hashes
from tuner.training.verify.local_cluster import Change

SCRIPT = "with_lightning.py"
CASES = {
    "plain": {},
    "accumulating": {
        "old_name": True,
        "plateau": True,
        "trainer": {"accumulate_grad_batches": 2, "gradient_clip_val": 0.5, "max_epochs": 4},
    },
    "bf16": {"batch_norm": True, "trainer": {"precision": "bf16-mixed", "val_check_interval": 2}},
    "callbacks": {"callbacks": True, "stops_early": True, "trainer": {"max_epochs": 9}},
    "stream": {"stream": True, "trainer": {"max_steps": 12}},
    "manual": {"manual": True},
}
RANDOM = {name: params | {"random": True} for name, params in CASES.items()}
SPLIT = {name: CASES[name] for name in ("plain", "accumulating", "manual")} | {
    "losses over the whole batch": {"whole_batch": True},
    "two fits": {"twice": True},
}
NOT_SAVED = {
    "`max_time`": {"trainer": {"max_time": "00:01:00:00"}},
    "searches for a learning rate": {"finder": True, "plateau": True},
    "`model.extra` is an iterator": {"iterator": True},
    "`model.head` gains or loses": {"hook": True},
    "Lightning 2.7.0rc1 is not among the tested": {"version": "2.7.0rc1"},
}


@pytest.fixture(scope="module")
def elastic(upload):
    return upload(SCRIPT, elastic=True, metric="val_loss")


@pytest.fixture(scope="module")
def direct(run_directly):
    unsplit = {f"random {name}": params for name, params in RANDOM.items()}
    return run_directly(SCRIPT, SPLIT | unsplit)


@pytest.fixture(scope="module")
def not_saved(run_directly):
    """Apart from the others, because the oldest Lightning's own search for a learning rate fails."""
    return run_directly(SCRIPT, NOT_SAVED)


@pytest.mark.oldest
@pytest.mark.parametrize("case", CASES)
def test_with_one_shard_it_has_the_direct_runs_bits_even_if_paused(elastic, direct, case):
    run = elastic.run(RANDOM[case], {3: Change(1, restart=True), 5: Change(1, restart=True)}, shards=1)
    assert_equal(result_of(run), direct[f"random {case}"])
    assert (run.warnings, run.restarts, (run.folder / "step-5.pt").exists()) == ([], {3, 5}, True)


@pytest.mark.parametrize("case", SPLIT)
def test_on_two_workers_it_computes_and_logs_what_the_direct_run_does(elastic, direct, case):
    run = elastic.run(SPLIT[case], workers=2)
    assert_equal(result_of(run), direct[case], atol=1e-5, rtol=1e-5)
    assert (run.warnings, run.bytes_sent > 0) == ([], True)


@pytest.mark.oldest
@pytest.mark.parametrize("case", ["plain", "accumulating", "bf16", "callbacks"])
def test_resizes_and_pauses_change_nothing(elastic, case):
    params = RANDOM[case] | {"prints": True, "num_workers": int(case == "plain")}
    plain, changed = (elastic.run(params, each, states_shards=True) for each in ({}, CHANGES))
    assert_same(changed, plain)
    assert (len(changed.resizes), changed.warnings, changed.bytes_sent > 0) == (4, [], True)


def test_a_kill_changes_neither_the_result_nor_the_trainers_checkpoints(elastic, tmp_path):
    plain, params = elastic.run({"random": True}), {"random": True, "kill": str(tmp_path / "killed")}
    run = elastic.run(params, {2: Change(2, restart=True)}, 2, crashes=1)
    assert_same(run, plain)
    assert run.crashes == 1
    assert [name for name in run.kept if ".ckpt" in name] == [name for name in plain.kept if ".ckpt" in name]


@pytest.mark.oldest
def test_sigterm_interrupts_the_trial_though_lightning_exits_with_0(elastic, tmp_path):
    run = elastic.run({"kill": str(tmp_path / "killed"), "signal": "SIGTERM"}, crashes=1)
    assert_same(run, elastic.run({}))
    assert run.crashes == 1


@pytest.mark.oldest
def test_each_validation_is_one_report_though_wandb_and_a_progress_bar_get_it_too(elastic, direct):
    run = elastic.run({"wandb": True, "prints": True}, shards=1)
    reports = [report for report in run.reports if "val_loss" in report.metrics]
    assert [(report.step, report.metrics["epoch"]) for report in reports] == [(5, 0), (10, 1), (15, 2)]
    assert reports[-1].metrics == {"epoch": 2} | {n: v.item() for n, v in direct["plain"]["logged"].items()}
    assert [each["printed"] for each in run.metrics if "printed" in each] == [0, 1, 2]
    assert ["seldom" in report.metrics for report in reports] == [False, True, False]
    assert list(run.metrics[-1]) == ["test_loss"]
    assert len(run.metrics) == 7


def test_a_script_that_resumes_by_itself_from_outside_its_folder_is_told_so(elastic, tmp_path):
    run = elastic.run({"folder": str(tmp_path)}, {7: Change(1, restart=True)})
    assert "has resumed from a checkpoint outside the trial's folder" in run.error


def test_a_second_fit_is_resized_too_and_gives_the_trials_weights(elastic):
    params = {"twice": True, "random": True}
    plain, run = elastic.run(params), elastic.run(params, {7: Change(1, restart=True), 18: Change(2)})
    assert_same(run, plain)
    assert [report.step for report in run.reports if "val_loss" in report.metrics] == [5, 10, 15, 20, 25, 30]
    assert (len(run.resizes), run.warnings) == (1, [])
    assert run.ended.digest == hashes.digest(
        {"model": SimpleNamespace(state_dict=result_of(run)["best"].copy)}
    )


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"strategy": "deepspeed_stage_2"}, "strategy='deepspeed_stage_2'"),
        ({"strategy": "fsdp"}, "strategy='fsdp'"),
        ({"devices": 2}, "devices=2"),
    ],
)
def test_several_devices_are_refused_at_the_start(elastic, settings, cause):
    run = elastic.run({"trainer": settings})
    assert (run.ended.outcome, run.reports) == (Outcome.FAILED, [])
    assert f"a Trainer with {cause} cannot be resized exactly" in run.error
    assert "remove `elastic: true`" in run.error


@pytest.mark.parametrize("cause", NOT_SAVED)
def test_what_cannot_be_saved_runs_as_it_does_directly_and_takes_no_checkpoint(elastic, not_saved, cause):
    run = elastic.run(NOT_SAVED[cause], {2: Change(2), 6: Change(1, restart=True, is_optional=True)})
    assert_equal(result_of(run), not_saved[cause], atol=1e-5, rtol=1e-5)
    assert (cause in "".join(run.warnings), len(run.resizes), run.inexact) == (True, 1, None)
    assert not (run.folder / "step-6.pt").exists()


def test_verify_finds_a_search_for_the_learning_rate_reproducible(elastic):
    assert elastic.verify(NOT_SAVED["searches for a learning rate"], 6).reproducible


def test_the_best_checkpoint_is_found_after_a_move_to_another_node(elastic, tmp_path):
    params = {"mode": "max"}  # so that the first epoch counts as the best
    plain = elastic.run(params)
    stopped = elastic.run(params | {"kill": str(tmp_path / "killed")}, {10: Change(1, restart=True)})
    with elastic.moved_to(tmp_path / "node"):
        run = elastic.run(params, name=stopped.folder.name, checkpoint=stopped.checkpoint)
    assert any("epoch=0" in name for name in plain.kept)
    assert_equal(result_of(run), result_of(plain))


def test_a_function_is_resized_with_one_line(upload):
    function = upload(SCRIPT, entrypoint="train.py:train", workdir="trial")
    run = function.run({"random": True}, {2: Change(1, restart=True)})
    assert_same(run, function.run({"random": True}))
    assert run.restarts == {2}


def test_without_any_key_it_reports_each_validation_and_computes_as_it_does_directly(upload, direct):
    script = upload(SCRIPT, metric="val_loss", workdir="trial")
    for case in ("plain", "accumulating"):
        run = script.run(CASES[case] | {"wandb": case == "plain"})
        assert_equal(result_of(run), direct[case])
        assert [report.step for report in run.reports][:3] == ([5, 10, 15] if case == "plain" else [3, 6, 9])
        assert run.metrics[-2]["val_loss"] == direct[case]["logged"]["val_loss"].item()
        assert run.warnings == []


@pytest.fixture(scope="module")
def averaging(upload):
    metric = {"name": "val_loss", "summary": "best"}
    return upload("with_averaging.py", elastic=True, metric=metric)


@pytest.mark.oldest
@pytest.mark.parametrize(("averages", "best_step"), [(True, 4), (True, 10), (False, 6), (False, 12)])
def test_the_best_checkpoint_has_the_weights_that_were_validated(averaging, averages, best_step):
    params = {"averages": averages, "best_step": best_step}
    run = averaging.run(
        params, {7: Change(1, restart=True)}, objectives=(Objective("val_loss", summary="best"),)
    )
    validated, checkpoint = result_of(run)["validated"], torch.load(run.folder / run.ended.checkpoint)
    assert checkpoint["step"] == best_step
    assert_equal(checkpoint["state"]["model"], {"layer.weight": validated[best_step]})


@pytest.mark.oldest
def test_a_scripts_global_tensors_stay(averaging):
    params = {"averages": True, "best_step": 0}
    plain, run = averaging.run(params), averaging.run(params, {2: Change(2), 5: Change(2, restart=True)})
    assert_same(run, plain)
    assert result_of(run)["points"].shape == (48, 3)


@pytest.mark.oldest
@pytest.mark.parametrize(
    ("params", "key", "short", "long"),
    [({"callbacks": True}, "max_epochs", 2, 3), ({"halves": True}, "max_steps", 7, 12)],
)
def test_a_fork_that_trains_for_longer_equals_one_longer_run(elastic, params, key, short, long):
    shorter, longer = (params | {"random": True, "trainer": {key: limit}} for limit in (short, long))
    original, plain = elastic.run(shorter), elastic.run(longer)
    fork = inherit(elastic, original, longer)
    for name in ("last", "history", "steps", "correct"):
        assert_equal(result_of(fork)[name], result_of(plain)[name])
    assert reported(fork, "val_loss") == reported(plain, "val_loss")[-1 if key == "max_steps" else 2 :]
    assert f"nothing left to train: the trial had done {short}" in inherit(elastic, original, shorter).error


@pytest.mark.oldest
def test_an_heir_has_its_own_settings_and_only_the_checkpoints_that_it_has_saved_since(elastic):
    first = {"halves": True, "lr": 0.125, "decay": 0.25, "temperature": 8.0, "smoothing": 0.25, "mode": "max"}
    donor, heir = (elastic.run(first | own, generations=[1]) for own in ({}, {"lr": 1.0}))
    assert (donor.ended.generation, donor.ended.step, heir.ended.step) == (1, 5, 5)
    mutated = first | {"lr": 0.25, "decay": 0.5, "temperature": 2.0, "smoothing": 0.5}
    run = inherit(elastic, donor, mutated, generations=[9], name=heir.folder.name)
    assert {
        name: reported(run, name) for name in ("lr", "weight_decay", "smoothing", "pos_weight", "temperature")
    } == {
        "lr": [0.125, 0.0625],
        "weight_decay": [0.5, 0.5],
        "smoothing": [0.5, 0.5],
        "pos_weight": [0.5, 0.5],
        "temperature": [1.0, 0.5],
    }
    assert [name for name in run.kept if "epoch=0" in name] == []
    assert reported(run, "test_loss") == [max(reported(run, "val_loss"))]


def test_an_heir_with_another_batch_size_goes_on_from_the_next_epoch(elastic):
    params = {"halves": True, "trainer": {"val_check_interval": 2}}
    donor = elastic.run(params, generations=[1])
    run = inherit(elastic, donor, params | {"batch_size": 32}, generations=[9])
    assert (donor.ended.step, result_of(run)["steps"]) == (2, 2 + 3 + 3)


def test_pbt_fails_for_a_trainer_that_has_no_checkpoints(elastic):
    run = elastic.run(NOT_SAVED["`max_time`"], generations=[1])
    assert (
        "`method: pbt` needs checkpoints, and this Trainer has none, because it has a `max_time`" in run.error
    )


def test_a_fork_for_more_epochs_follows_the_longer_schedule(elastic):
    original = elastic.run({"temperature": 1.0, "trainer": {"max_epochs": 1}})  # its cosine ends at 0
    fork = inherit(elastic, original, {"temperature": 1.0, "trainer": {"max_epochs": 2}})
    assert reported(fork, "lr") == [pytest.approx(0.05)]


def test_a_resumable_trainer_is_split_and_goes_on_from_its_own_checkpoint(elastic, tmp_path):
    run = elastic.run({"kill": str(tmp_path / "killed")}, workers=2, crashes=1, is_resumable=True)
    assert (run.crashes, run.bytes_sent > 0, run.has_checkpoints, run.warnings) == (1, True, False, [])
    assert (result_of(run)["steps"], "Restoring states" in run.output) == (15, True)
