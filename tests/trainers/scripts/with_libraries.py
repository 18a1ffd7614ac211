"""Trainers that other libraries build on Hugging Face's, with tiny random models."""

import json
import random
import sys
from pathlib import Path

import bitsandbytes  # noqa: F401
import torch
from datasets import Dataset
from peft import LoraConfig, get_peft_model
from sentence_transformers import (
    SentenceTransformer,
    SentenceTransformerTrainer,
    SentenceTransformerTrainingArguments,
)
from sentence_transformers.sentence_transformer.losses import MultipleNegativesRankingLoss
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import (
    BertConfig,
    BertModel,
    BitsAndBytesConfig,
    LlamaConfig,
    LlamaForCausalLM,
    PreTrainedTokenizerFast,
    set_seed,
)
from trl import DPOConfig, DPOTrainer, GRPOConfig, GRPOTrainer, SFTConfig, SFTTrainer

WORDS = ["<pad>", "<end>", "<unknown>", *"abcdefghi"]
SIZES = {"vocab_size": len(WORDS), "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 64}
SETTINGS = {
    "output_dir": "out",
    "max_steps": 6,
    "per_device_train_batch_size": 8,
    "optim": "sgd",
    "learning_rate": 0.1,
    "logging_steps": 3,
    "save_strategy": "no",
    "use_cpu": True,
    "bf16": False,
    "gradient_checkpointing": False,
    "disable_tqdm": True,
}
trained_on = []


def sentences(count, *columns):
    def sentence():
        return " ".join(random.choices(WORDS[3:], k=random.randint(3, 7))) + " "

    return Dataset.from_dict({name: [sentence() for _ in range(count)] for name in columns})


def tokenizer():
    words = Tokenizer(models.WordLevel({word: i for i, word in enumerate(WORDS)}, "<unknown>"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    return PreTrainedTokenizerFast(tokenizer_object=words, pad_token="<pad>", eos_token="<end>")


def language_model(**options):
    config = LlamaConfig(hidden_size=64, pad_token_id=0, eos_token_id=1, bos_token_id=None, **SIZES)
    LlamaForCausalLM(config).save_pretrained("base")
    return LlamaForCausalLM.from_pretrained("base", **options)


def sft(model=None):
    settings, data = SFTConfig(**SETTINGS), sentences(32, "text")
    return SFTTrainer(model or language_model(), settings, train_dataset=data, processing_class=tokenizer())


def qlora():
    model = language_model(
        quantization_config=BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_quant_type="nf4")
    )
    return sft(get_peft_model(model, LoraConfig(task_type="CAUSAL_LM", r=2)))


def dpo():
    settings, data = DPOConfig(**SETTINGS), sentences(32, "prompt", "chosen", "rejected")
    return DPOTrainer(language_model(), args=settings, train_dataset=data, processing_class=tokenizer())


class CountingGRPO(GRPOTrainer):
    def compute_loss(self, model, inputs, *args, **options):
        rows = torch.cat([inputs["prompt_ids"], inputs["completion_ids"]], 1).tolist()
        trained_on.extend((self.state.global_step, *row) for row in rows)
        return super().compute_loss(model, inputs, *args, **options)


def reward(completions, **others):
    return [float(each.count("e")) for each in completions]


def grpo():
    """Each set of completions is used in two steps, so a pause can fall between them."""
    generation = {"num_generations": 4, "max_completion_length": 6, "num_iterations": 2}
    settings = GRPOConfig(gradient_accumulation_steps=2, **generation, **SETTINGS)
    return CountingGRPO(
        language_model(), reward, settings, sentences(8, "prompt"), processing_class=tokenizer()
    )


def negatives():
    config = BertConfig(hidden_size=16, hidden_dropout_prob=0, attention_probs_dropout_prob=0, **SIZES)
    BertModel(config).save_pretrained("base")
    tokenizer().save_pretrained("base")
    model = SentenceTransformer(str(Path("base").resolve()), device="cpu")
    settings = SentenceTransformerTrainingArguments(batch_sampler="no_duplicates", **SETTINGS)
    data, loss = sentences(32, "anchor", "positive"), MultipleNegativesRankingLoss(model)
    return SentenceTransformerTrainer(model, settings, data, loss=loss)


set_seed(2)
trainer = globals()[json.loads(sys.argv[1])["kind"]]()
trainer.train()
names = ("loss", "num_tokens", "reward")
logs = [{name: float(entry[name]) for name in names if name in entry} for entry in trainer.state.log_history]
weights = {name: value.detach() for name, value in trainer.model.named_parameters() if value.requires_grad}
torch.save({"weights": weights, "logs": logs, "trained_on": trained_on}, "result.pt")
