"""A Hugging Face script, unchanged, on real worker processes."""

import pytest
import torch

from trainer_runs import CHANGES, assert_equal, assert_same, result_of
from tuner.metrics import Counted, Objective
from tuner.runtime.protocol import Outcome
from tuner.training.verify.local_cluster import Change

SCRIPT = "with_transformers.py"
EVERY_FOUR = {"eval_strategy": "steps", "save_strategy": "steps", "eval_steps": 4, "save_steps": 4}
CASES = {
    "plain": {"arguments": {"optim": "adamw_torch_fused", "learning_rate": 0.01}},
    "language": {
        "task": "language",
        "arguments": {"gradient_accumulation_steps": 2, "num_train_epochs": 3.5},
    },
    "tagging": {"task": "tagging", "arguments": EVERY_FOUR},
    "own loss": {"own_loss": True, "stops_early": True, "arguments": {"num_train_epochs": 9}},
    "lora": {"lora": True, "arguments": {"bf16": True}},
    "stream": {"stream": True, "arguments": {"max_steps": 12}},
}


@pytest.fixture(scope="module")
def elastic(upload):
    return upload(SCRIPT, elastic=True, metric="eval_loss")


@pytest.fixture(scope="module")
def direct(run_directly):
    return run_directly(SCRIPT, CASES)


@pytest.mark.oldest
@pytest.mark.parametrize("case", CASES)
def test_with_one_shard_it_equals_the_direct_run_even_if_paused(elastic, direct, case):
    run = elastic.run(CASES[case], {2: Change(1, restart=True), 6: Change(1, restart=True)}, shards=1)
    assert_equal(result_of(run), direct[case])
    assert (run.warnings, run.suspects, run.restarts) == ([], [], {2, 6})


@pytest.mark.parametrize("case", ["language", "tagging", "own loss", "stream"])
@pytest.mark.oldest
def test_shards_compute_what_the_whole_batch_does_for_every_kind_of_loss(elastic, direct, case):
    assert_equal(result_of(elastic.run(CASES[case])), direct[case], atol=1e-5, rtol=1e-5)


@pytest.mark.oldest
@pytest.mark.parametrize("case", CASES)
def test_resizes_and_pauses_change_nothing(elastic, case):
    params = CASES[case] | {"random": True}
    plain, changed = elastic.run(params), elastic.run(params, CHANGES)
    assert_same(changed, plain)
    assert (len(changed.resizes), changed.warnings, changed.suspects) == (4, [], [])


@pytest.mark.parametrize("workers", [2, 3])
def test_a_kill_changes_neither_the_result_nor_the_trainers_checkpoints(elastic, tmp_path, workers):
    plain = elastic.run({"random": True})
    params, changes = {"random": True, "kill": str(tmp_path / "killed")}, {6: Change(workers, restart=True)}
    run = elastic.run(params, changes, workers, crashes=1)
    assert_same(run, plain)
    assert (run.crashes, run.kept.keys()) == (1, plain.kept.keys())


@pytest.mark.oldest
def test_each_evaluation_is_one_report_without_its_times(elastic, direct):
    run = elastic.run(CASES["plain"], shards=1)
    assert [report.step for report in run.reports] == [5, 10, 15, 15, 15]
    assert run.metrics[0].keys() == {
        "epoch",
        "loss",
        "grad_norm",
        "learning_rate",
        "eval_loss",
        "eval_accuracy",
    }
    losses = [entry["eval_loss"] for entry in direct["plain"]["logs"] if "eval_loss" in entry]
    assert [each["eval_loss"] for each in run.metrics if "eval_loss" in each] == [*losses, min(losses)]


def test_verify_runs_short_epochs(elastic):
    result = elastic.verify({"lora": True, "random": True}, 6)
    assert (result.reproducible, result.steps, result.warnings) == (True, 6, [])
    assert [run.run for run in result.runs] == ["resized", "resumed"]


def test_frozen_weights_are_not_sent_and_only_the_final_checkpoint_has_them(elastic):
    run = elastic.run({"lora": True}, {2: Change(2), 6: Change(2, restart=True)})
    weights = result_of(run)["weights"]
    frozen = max(each.nbytes for each in weights.values())
    assert 0 < run.bytes_sent < frozen / 2
    assert (run.folder / "step-6.pt").stat().st_size < frozen / 10
    assert_equal(torch.load(run.folder / run.ended.checkpoint)["state"]["model"], weights)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"deepspeed": {"train_batch_size": 16}}, "`deepspeed`"),
        ({"fsdp": "full_shard"}, "`fsdp`"),
        ({"auto_find_batch_size": True}, "`auto_find_batch_size`"),
    ],
)
def test_what_cannot_be_exact_is_refused_at_the_start(elastic, arguments, cause):
    run = elastic.run({"arguments": arguments})
    assert (run.ended.outcome, run.reports) == (Outcome.FAILED, [])
    assert f"a Trainer with {cause} cannot be resized exactly" in run.error


def test_a_collator_with_a_generator_of_its_own_is_refused(elastic):
    assert "a collator that has a `seed`" in elastic.run({"seeded_collator": True}).error


def test_data_that_differs_in_a_new_process_is_an_error(elastic):
    run = elastic.run({"other_data": True}, {1: Change(1, restart=True)})
    assert "the loader's column 'input_ids' is not what it was" in run.error


def test_a_version_that_is_not_tested_is_refused(elastic):
    assert "with transformers 4.57.6 cannot be resized exactly" in elastic.run({"version": "4.57.6"}).error


def test_a_trainer_that_never_evaluates_reports_its_loss_and_says_why_the_metric_is_missing(elastic):
    run = elastic.run({"arguments": {"eval_strategy": "no", "load_best_model_at_end": False}})
    assert [report.step for report in run.reports] == [2, 4, 6, 8, 10, 12, 14, 15]
    assert "set `eval_strategy`" in run.error


@pytest.mark.oldest
@pytest.mark.parametrize("summary", [None, "last"])
def test_a_trial_counts_by_the_model_that_it_has_loaded_at_the_end(elastic, summary):
    params = {"arguments": {"greater_is_better": True}, "ends_with_training": True}
    run = elastic.run(params, objectives=(Objective("eval_loss", summary=summary),))
    losses = [metrics["eval_loss"] for metrics in run.metrics if "eval_loss" in metrics]
    value = run.counted.get("eval_loss", Counted(losses[-1])).value
    assert max(losses) != losses[2]
    assert value == (losses[2] if summary else max(losses))


def test_a_function_is_resized_with_one_line(upload):
    function = upload(SCRIPT, entrypoint="train.py:train", workdir="trial")
    run = function.run({"random": True}, {7: Change(1, restart=True)})
    assert_same(run, function.run({"random": True}))
    assert run.restarts == {7}


def test_without_any_key_it_reports_and_keeps_its_checkpoints_apart_in_a_shared_folder(upload, direct):
    script = upload(SCRIPT, metric="eval_loss", workdir="shared")
    for case in ("tagging", "plain"):
        run = script.run(CASES[case])
        assert_equal(torch.load(script.top / "result.pt"), direct[case])
    assert [report.step for report in run.reports] == [5, 10, 15, 15, 15]
    assert run.warnings == []
    assert len({path.parent for path in script.top.glob("out/*/checkpoint-*")}) == 2
