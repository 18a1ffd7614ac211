"""A Lightning script, unchanged, on real worker processes."""

import pytest
import torch

from trainer_runs import CHANGES, assert_equal, assert_same, result_of
from tuner.metrics import Objective
from tuner.runtime.protocol import Outcome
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
}


@pytest.fixture(scope="module")
def elastic(upload):
    return upload(SCRIPT, elastic=True, metric="val_loss")


@pytest.fixture(scope="module")
def direct(run_directly):
    return run_directly(SCRIPT, CASES | {"manual": {"manual": True}})


@pytest.mark.oldest
@pytest.mark.parametrize("case", CASES)
def test_with_one_shard_it_equals_the_direct_run_even_if_paused(elastic, direct, case):
    run = elastic.run(CASES[case], {2: Change(1, restart=True), 6: Change(1, restart=True)}, shards=1)
    assert_equal(result_of(run), direct[case])
    assert (run.warnings, run.suspects, run.restarts) == ([], [], {2, 6})


@pytest.mark.parametrize("case", ["plain", "accumulating", "stream"])
def test_shards_compute_and_log_what_the_whole_batch_does(elastic, direct, case):
    assert_equal(result_of(elastic.run(CASES[case])), direct[case], atol=1e-5, rtol=1e-5)


@pytest.mark.oldest
@pytest.mark.parametrize("case", CASES)
def test_resizes_and_pauses_change_nothing(elastic, case):
    params = CASES[case] | {"random": True, "prints": True, "num_workers": int(case == "plain")}
    plain, changed = elastic.run(params), elastic.run(params, CHANGES)
    assert_same(changed, plain)
    assert (len(changed.resizes), changed.warnings, changed.suspects) == (4, [], [])


@pytest.mark.parametrize("workers", [2, 3])
def test_a_kill_changes_neither_the_result_nor_the_trainers_checkpoints(elastic, tmp_path, workers):
    plain = elastic.run({"random": True})
    params = {"random": True, "kill": str(tmp_path / "killed"), "kills_follower": workers == 3}
    run = elastic.run(params, {2: Change(workers, restart=True)}, workers, crashes=1)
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


def test_an_error_on_a_follower_is_the_trials_error(elastic):
    assert elastic.run({"raises": True}, workers=2).error.endswith("ValueError: a bad sample")


def test_a_script_that_resumes_by_itself_from_outside_its_folder_is_told_so(elastic, tmp_path):
    run = elastic.run({"folder": str(tmp_path)}, {7: Change(1, restart=True)})
    assert "has resumed from a checkpoint outside the trial's folder" in run.error


def test_manual_optimization_needs_one_shard(elastic, direct):
    assert "With `shards: 1` it can still be paused" in elastic.run({"manual": True}).error
    run = elastic.run({"manual": True}, {1: Change(1, restart=True), 6: Change(1, restart=True)}, shards=1)
    assert_equal(result_of(run), direct["manual"])


def test_a_second_fit_runs_on_one_worker_and_gives_the_trials_weights(elastic):
    plain, run = elastic.run({"twice": True}), elastic.run({"twice": True}, CHANGES)
    assert_same(run, plain)
    assert [report.step for report in run.reports if "val_loss" in report.metrics] == [5, 10, 15, 20, 25, 30]
    assert "only a trial's first `fit`" in run.warnings[0]
    assert run.ended.digest != elastic.run({}).ended.digest


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"strategy": "deepspeed_stage_2"}, "strategy='deepspeed_stage_2'"),
        ({"strategy": "fsdp"}, "strategy='fsdp'"),
        ({"devices": 2}, "devices=2"),
        ({"max_time": "00:00:10:00"}, "`max_time`"),
        ({"reload_dataloaders_every_n_epochs": 1}, "`reload_dataloaders_every_n_epochs`"),
    ],
)
def test_what_cannot_be_exact_is_refused_at_the_start(elastic, settings, cause):
    run = elastic.run({"trainer": settings})
    assert (run.ended.outcome, run.reports) == (Outcome.FAILED, [])
    assert f"a Trainer with {cause} cannot be resized exactly" in run.error
    assert "remove `elastic: true`" in run.error


def test_a_version_that_is_not_tested_is_refused(elastic):
    assert (
        "with Lightning 2.7.0rc1 cannot be resized exactly. Versions 2."
        in elastic.run({"version": "2.7.0rc1"}).error
    )


def test_a_hook_that_edits_the_batch_is_refused(elastic):
    assert "a hook has changed the batch" in elastic.run({"edits_batch": True}).error


def test_a_sum_in_the_training_step_gives_a_warning_and_the_same_result_on_any_size(elastic):
    plain = elastic.run({"counter": True})
    assert_same(elastic.run({"counter": True}, CHANGES), plain)
    assert [text.partition(" is changed in the training step")[0] for text in plain.warnings] == [
        "`model.correct`"
    ]


@pytest.mark.parametrize(("option", "name"), [("iterator", "model.extra"), ("hook", "model.head")])
def test_state_that_followers_cannot_get_is_named_and_the_leader_computes_alone(elastic, option, name):
    run = elastic.run({option: True}, workers=2)
    assert_same(run, elastic.run({option: True}))
    assert [suspect.name for suspect in run.suspects] == [name]
    paused = elastic.run({option: True}, {6: Change(1, restart=True)})
    assert name in paused.inexact


@pytest.mark.parametrize("shards", [1, 4])
@pytest.mark.parametrize("name", ["generator", "shift"])
def test_what_loading_changes_in_a_dataset_keeps_the_trial_from_pausing_unasked(elastic, name, shards):
    run = elastic.run({"dataset": name}, {3: Change(1, restart=True, is_optional=True)}, shards=shards)
    assert (run.checkpoint, run.output.count("$ python"), run.inexact) == ("final.pt", 1, None)
    assert name in run.suspects[0].name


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
    return upload("with_averaging.py", elastic=True, metric={"name": "val_loss", "summary": "best"})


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
