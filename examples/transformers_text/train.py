"""A Hugging Face script, which knows nothing of Elastic Tuner.

It fine-tunes a small pretrained model to tell which package of Python's standard library a docstring is from.
That text comes with Python, so only the model is downloaded.
"""

import argparse
import ast
import sysconfig
from collections.abc import Iterator
from pathlib import Path

from datasets import Dataset
from peft import LoraConfig, get_peft_model
from sklearn.metrics import f1_score
from transformers import (
    AutoModelForSequenceClassification,
    AutoTokenizer,
    DataCollatorWithPadding,
    EvalPrediction,
    Trainer,
    TrainingArguments,
    set_seed,
)

PACKAGES = ["asyncio", "email", "http", "importlib", "logging", "unittest"]


def docstrings() -> Iterator[dict]:
    for label, package in enumerate(PACKAGES):
        for file in sorted(Path(sysconfig.get_path("stdlib"), package).glob("*.py")):
            for node in ast.walk(ast.parse(file.read_bytes())):
                if isinstance(node, ast.FunctionDef | ast.ClassDef) and (text := ast.get_docstring(node)):
                    yield {"text": text, "label": label}


def compute_metrics(found: EvalPrediction) -> dict:
    return {"f1": f1_score(found.label_ids, found.predictions.argmax(1), average="macro")}


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--lr", type=float, default=1e-4)
    parser.add_argument("--lora_rank", type=int, default=0, help="0 trains all weights")
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--samples", type=int, default=1200)
    args = parser.parse_args()

    set_seed(0)
    tokenizer = AutoTokenizer.from_pretrained(args.model)
    data = Dataset.from_list(list(docstrings())).shuffle(seed=0).take(args.samples)
    data = data.map(lambda rows: tokenizer(rows["text"], truncation=True, max_length=64), batched=True)
    data = data.train_test_split(0.2, seed=0)
    model = AutoModelForSequenceClassification.from_pretrained(args.model, num_labels=len(PACKAGES))
    if args.lora_rank:
        model = get_peft_model(model, LoraConfig(task_type="SEQ_CLS", r=args.lora_rank, lora_dropout=0.1))

    arguments = TrainingArguments(
        "out",
        learning_rate=args.lr,
        num_train_epochs=args.epochs,
        per_device_train_batch_size=32,
        per_device_eval_batch_size=64,
        warmup_steps=5,
        logging_strategy="epoch",
        eval_strategy="epoch",
        save_strategy="epoch",
        save_only_model=True,
        save_total_limit=1,
        load_best_model_at_end=True,
        metric_for_best_model="f1",
    )
    collator = DataCollatorWithPadding(tokenizer)
    trainer = Trainer(
        model, arguments, collator, data["train"], data["test"], compute_metrics=compute_metrics
    )
    trainer.train()
    print(trainer.evaluate())  # of the best model


if __name__ == "__main__":
    main()
