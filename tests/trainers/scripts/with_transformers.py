"""A Hugging Face script that knows nothing of Elastic Tuner. Its argument switches features on."""

import json
import os
import signal
import sys
from pathlib import Path

import torch
from datasets import Dataset
from peft import LoraConfig, get_peft_model
from torch.nn.functional import cross_entropy
from torch.nn.utils.rnn import pad_sequence
from transformers import (
    BertConfig,
    BertForSequenceClassification,
    BertForTokenClassification,
    EarlyStoppingCallback,
    LlamaConfig,
    LlamaForCausalLM,
    Trainer,
    TrainerCallback,
    TrainingArguments,
    set_seed,
)
from transformers.trainer_utils import get_last_checkpoint


class Options(dict):
    def __missing__(self, name):
        return False


options = Options(json.loads(sys.argv[1]) if sys.argv[1:] else {})
if options["version"]:
    sys.modules["transformers"].__version__ = options["version"]


def texts(count, seed):
    generator = torch.Generator().manual_seed(seed)
    lengths = torch.randint(3, 12, (count,), generator=generator).tolist()
    tokens = [torch.randint(1, 30, (length,), generator=generator).tolist() for length in lengths]
    labels = {
        "language": tokens,
        "tagging": [[token % 3 for token in each] for each in tokens],
    }.get(options["task"], [each[0] % 3 for each in tokens])
    return Dataset.from_dict({"input_ids": tokens, "labels": labels, "source": ["generated"] * count})


def pad(samples):
    tokens = pad_sequence([torch.tensor(each["input_ids"]) for each in samples], batch_first=True)
    labels = [torch.tensor(each["labels"]) for each in samples]
    labels = pad_sequence(labels, True, -100) if labels[0].dim() else torch.stack(labels)
    return {"input_ids": tokens, "attention_mask": (tokens > 0).long(), "labels": labels}


class SeededCollator:
    def __init__(self):
        self.generator = torch.Generator().manual_seed(1)

    def __call__(self, samples):
        batch = pad(samples)
        batch["input_ids"][:, 1] = torch.randint(1, 30, (len(samples),), generator=self.generator)
        batch["input_ids"][:, 2] = torch.randint(1, 30, (len(samples),))
        return batch


def build_model():
    dropout, vocabulary = 0.1 * options["random"], 50_000 if options["lora"] else 30
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 32}
    if options["task"] == "language":
        return LlamaForCausalLM(LlamaConfig(vocab_size=vocabulary, attention_dropout=dropout, **sizes))
    dropouts = {"hidden_dropout_prob": dropout, "attention_probs_dropout_prob": dropout}
    kind = BertForTokenClassification if options["task"] == "tagging" else BertForSequenceClassification
    model = kind(BertConfig(vocab_size=vocabulary, num_labels=3, **sizes, **dropouts))
    lora = LoraConfig(task_type="SEQ_CLS", r=2, lora_dropout=dropout, target_modules=["query", "value"])
    return get_peft_model(model, lora) if options["lora"] else model


class OwnLoss(Trainer):
    """Its loss is a mean, whatever `num_items_in_batch` is."""

    def compute_loss(self, model, inputs, return_outputs=False, num_items_in_batch=None):
        labels = inputs.pop("labels")
        outputs = model(**inputs)
        loss = cross_entropy(outputs.logits, labels, label_smoothing=0.1) * (1 + self.state.global_step / 20)
        return (loss, outputs) if return_outputs else loss


class Kill(TrainerCallback):
    def on_step_begin(self, args, state, control, **others):
        if options["kill"] and state.global_step == 11 and not Path(options["kill"]).exists():
            Path(options["kill"]).touch()
            os.kill(os.getpid(), signal.SIGKILL)


def accuracy(found):
    order = {"order": 0.0} if options["equal_scores"] else {}  # so the first evaluation counts as the best
    return order | {"accuracy": (found.predictions.argmax(-1) == found.label_ids).mean()}


def main(wrap=lambda trainer: trainer):
    set_seed(1)
    settings = {
        "num_train_epochs": 3,
        "per_device_train_batch_size": 16,
        "optim": "sgd",
        "learning_rate": options["lr"] or 0.3,
        "warmup_steps": 3,
        "train_sampling_strategy": "random" if options["random"] else "sequential",
        "eval_strategy": "epoch",
        "save_strategy": "epoch",
        "logging_steps": 2,
        "load_best_model_at_end": True,
        "save_total_limit": 1,
        "use_cpu": True,
    }
    arguments = TrainingArguments("out", **settings | (options["arguments"] or {}))
    data = texts(67, os.getpid() if options["other_data"] else 0)
    trainer = (OwnLoss if options["own_loss"] else Trainer)(
        build_model(),
        arguments,
        SeededCollator() if options["seeded_collator"] else pad,
        data.to_iterable_dataset().remove_columns("source") if options["stream"] else data,
        texts(24, 1),
        compute_metrics=accuracy,
        callbacks=[Kill(), *[EarlyStoppingCallback(2, 10.0)] * options["stops_early"]],
    )
    summary = wrap(trainer).train(get_last_checkpoint("out") if Path("out").exists() else None)
    logs = [
        {n: v for n, v in entry.items() if n.endswith(("loss", "accuracy", "rate", "epoch"))}
        for entry in trainer.state.log_history
    ]
    settings = {name: trainer.optimizer.param_groups[0][name] for name in ("initial_lr", "weight_decay")}
    result = settings | {"weights": trainer.model.state_dict(), "steps": summary.global_step}
    result["logs"] = [{name: float(value) for name, value in entry.items()} for entry in logs]
    torch.save(result, "result.pt")
    if arguments.eval_strategy != "no" and not options["ends_with_training"]:
        print(trainer.evaluate())


def train(trial):
    import tuner

    options.update(trial.params)
    main(lambda trainer: tuner.integrations.elastic(trial, trainer))


if __name__ == "__main__":
    main()
