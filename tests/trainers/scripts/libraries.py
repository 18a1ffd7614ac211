"""What the other scripts import, also where a library imports it only when it is used."""

# ruff: noqa: F401, I001
import lightning
import pytorch_lightning
from datasets import Dataset
from transformers import BertForSequenceClassification, LlamaForCausalLM, Trainer
import peft
import bitsandbytes
import peft.utils.transformers_weight_conversion
import sentence_transformers
from trl import DPOTrainer, GRPOTrainer, SFTTrainer
