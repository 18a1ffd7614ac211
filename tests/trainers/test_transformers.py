"""A Hugging Face script, unchanged, on real worker processes."""

import pytest
import torch

from trainer_runs import CHANGES, assert_equal, assert_same, inherit, reported, result_of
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
    "seeded collator": {"seeded_collator": True},
    "loader workers": {"seeded_collator": True, "arguments": {"dataloader_num_workers": 1}},
}
RANDOM = {name: params | {"random": True} for name, params in CASES.items()}
SPLIT = ["language", "tagging", "own loss"]
NOT_SAVED = {
    "`auto_find_batch_size`": {"arguments": {"auto_find_batch_size": True}},
    "transformers 5.99.0 is not among the tested": {"version": "5.99.0"},
}


@pytest.fixture(scope="module")
def elastic(upload):
    return upload(SCRIPT, elastic=True, metric="eval_loss")


@pytest.fixture(scope="module")
def direct(run_directly):
    unsplit = {f"random {name}": params for name, params in RANDOM.items()}
    return run_directly(SCRIPT, {name: CASES[name] for name in ("plain", *SPLIT)} | unsplit | NOT_SAVED)


@pytest.mark.oldest
@pytest.mark.parametrize("case", CASES)
def test_with_one_shard_it_has_the_direct_runs_bits_even_if_paused(elastic, direct, case):
    run = elastic.run(RANDOM[case], {5: Change(1, restart=True), 6: Change(1, restart=True)}, shards=1)
    assert_equal(result_of(run), direct[f"random {case}"])
    assert (run.warnings, run.restarts, (run.folder / "step-6.pt").exists()) == ([], {5, 6}, True)


@pytest.mark.parametrize("case", SPLIT)
@pytest.mark.oldest
def test_on_two_workers_it_computes_what_the_direct_run_does(elastic, direct, case):
    run = elastic.run(CASES[case], workers=2)
    assert_equal(result_of(run), direct[case], atol=1e-5, rtol=1e-5)
    assert (run.warnings, run.bytes_sent > 0) == ([], True)


@pytest.mark.oldest
@pytest.mark.parametrize("case", ["plain", "language", "lora"])
def test_resizes_and_pauses_change_nothing(elastic, case):
    plain, changed = elastic.run(RANDOM[case]), elastic.run(RANDOM[case], CHANGES)
    assert_same(changed, plain)
    assert (len(changed.resizes), changed.warnings, changed.bytes_sent > 0) == (4, [], True)


def test_a_kill_changes_neither_the_result_nor_the_trainers_checkpoints(elastic, tmp_path):
    plain, params = elastic.run({"random": True}), {"random": True, "kill": str(tmp_path / "killed")}
    run = elastic.run(params, {6: Change(2, restart=True)}, 2, crashes=1)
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


def test_only_the_final_checkpoint_has_the_frozen_weights(elastic):
    run = elastic.run({"lora": True}, {6: Change(1, restart=True)})
    weights = result_of(run)["weights"]
    frozen = max(each.nbytes for each in weights.values())
    assert (run.folder / "step-6.pt").stat().st_size < frozen / 10
    assert_equal(torch.load(run.folder / run.ended.checkpoint)["state"]["model"], weights)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"deepspeed": {"train_batch_size": 16}}, "`deepspeed`"),
        ({"fsdp": "full_shard"}, "`fsdp`"),
    ],
)
def test_several_devices_are_refused_at_the_start(elastic, arguments, cause):
    run = elastic.run({"arguments": arguments})
    assert (run.ended.outcome, run.reports) == (Outcome.FAILED, [])
    assert f"a Trainer with {cause} cannot be resized exactly" in run.error


def test_data_that_differs_in_a_new_process_is_an_error(elastic):
    run = elastic.run({"other_data": True}, {1: Change(1, restart=True)})
    assert "the loader's column 'input_ids' is not what it was" in run.error


@pytest.mark.parametrize("cause", NOT_SAVED)
def test_what_cannot_be_saved_runs_as_it_does_directly_and_is_resized(elastic, direct, cause):
    run = elastic.run(NOT_SAVED[cause], {2: Change(2)})
    assert_equal(result_of(run), direct[cause], atol=1e-5, rtol=1e-5)
    assert ([cause in text for text in run.warnings], len(run.resizes)) == ([True], 1)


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


@pytest.mark.oldest
@pytest.mark.parametrize(("key", "short", "long"), [("num_train_epochs", 2, 3), ("max_steps", 7, 12)])
def test_a_fork_that_trains_for_longer_equals_one_longer_run(elastic, key, short, long):
    arguments = {"lr_scheduler_type": "constant_with_warmup", "load_best_model_at_end": False}
    if key == "max_steps":  # the last step's evaluation draws random numbers, so the longer run needs it too
        arguments |= {"eval_strategy": "steps", "eval_steps": short}
    shorter, longer = ({"random": True, "arguments": arguments | {key: limit}} for limit in (short, long))
    original, plain = elastic.run(shorter), elastic.run(longer)
    fork = inherit(elastic, original, longer)
    assert (fork.ended.digest, fork.ended.step) == (plain.ended.digest, plain.ended.step)
    assert result_of(fork)["steps"] == plain.ended.step
    assert reported(fork, "eval_loss") == reported(plain, "eval_loss")[2 - (key == "max_steps") :]
    assert f"nothing left to train: the trial had done {short}" in inherit(elastic, original, shorter).error


@pytest.mark.oldest
def test_an_heir_has_its_own_settings_and_loads_the_best_model_that_it_has_saved_since(elastic):
    def params(lr, decay):
        arguments = {"weight_decay": decay, "optim": "adamw_torch", "logging_steps": 1}
        return {
            "lr": lr,
            "equal_scores": True,
            "arguments": arguments | {"metric_for_best_model": "eval_order"},
        }

    donor = elastic.run(params(0.01, 0.25), generations=[1])
    run, plain = inherit(elastic, donor, params(0.02, 0.5), generations=[9]), elastic.run(params(0.02, 0.5))
    rates, expected = (
        [e["learning_rate"] for e in result_of(r)["logs"] if "loss" in e] for r in (run, plain)
    )
    assert (donor.ended.step, rates[5:]) == (5, pytest.approx(expected[5:]))
    assert (result_of(run)["initial_lr"], result_of(run)["weight_decay"]) == (0.02, 0.5)
    assert {name.split("/")[1] for name in run.kept if name.startswith("out/")} == {"checkpoint-10"}
    assert reported(run, "eval_loss")[-1] == reported(run, "eval_loss")[0]
