"""A small transformer that predicts the next byte of each line of a text file.

Lines differ in length, so batches are padded dicts and the loss is weighted by tokens. The parameter
`text` names the file. Without it, the text is the language reference that ships with Python.
"""

import math
from pathlib import Path
from pydoc_data.topics import topics

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader, Dataset

import tuner

LONGEST = 96
_START, _NO_TARGET = 256, -100


def train(trial: tuner.Trial) -> None:
    """Train the transformer with AdamW, a linear warm-up and gradient clipping.

    Reports validation `bits_per_byte` after each epoch.

    Args:
        trial: Its `params` must hold `width` (a multiple of 4), `layers`, `dropout`, `lr`, `batch_size` and
            `epochs`. `text` is optional.

    Raises:
        FileNotFoundError: The file `text` does not exist.
        ValueError: The text is too short to split into a training and a validation set.

    Example:
        tuner run configs/language.yaml
    """
    params = trial.params
    train_set, validation_set = datasets(params.get("text"))
    loader = DataLoader(train_set, batch_size=params["batch_size"], shuffle=True, collate_fn=collate)
    model = Transformer(params["width"], params["layers"], params["dropout"]).to(trial.device)
    optimizer = torch.optim.AdamW(model.parameters(), lr=params["lr"])
    warm_up = torch.optim.lr_scheduler.LinearLR(optimizer, start_factor=0.05, total_iters=50)
    trial.track(model=model, optimizer=optimizer, warm_up=warm_up)

    def token_losses(batch: dict[str, Tensor]) -> Tensor:
        real = batch["targets"] != _NO_TARGET
        return cross_entropy(model(batch["inputs"])[real], batch["targets"][real], reduction="none")

    for step in trial.steps(loader, epochs=params["epochs"]):
        for batch in step.shards():
            losses = token_losses(batch)
            step.backward(losses.mean(), weight=len(losses))
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        warm_up.step()
        if step.ends_epoch:
            validation = DataLoader(validation_set, batch_size=64, collate_fn=collate)
            loss = trial.evaluate(validation, lambda batch: {"loss": token_losses(batch)})["loss"]
            trial.report(bits_per_byte=loss / math.log(2))


class Transformer(nn.Module):
    """A causal transformer over bytes, whose input and output embeddings are tied."""

    def __init__(self, width: int, layers: int, dropout: float) -> None:
        super().__init__()
        self.embedding = nn.Embedding(_START + 1, width)
        self.positions = nn.Parameter(torch.randn(LONGEST, width) * 0.02)
        self.blocks = nn.ModuleList(
            nn.TransformerEncoderLayer(width, 4, 4 * width, dropout, batch_first=True, norm_first=True)
            for _ in range(layers)
        )
        self.norm = nn.LayerNorm(width)
        self.head = nn.Linear(width, _START + 1)
        self.head.weight = self.embedding.weight
        nn.init.normal_(self.embedding.weight, std=0.02)

    def forward(self, tokens: Tensor) -> Tensor:
        length = tokens.shape[1]
        hidden = self.embedding(tokens) + self.positions[:length]
        # Padding is at the end, where this mask already hides it from every real token.
        mask = nn.Transformer.generate_square_subsequent_mask(length, tokens.device)
        for block in self.blocks:
            hidden = block(hidden, mask, is_causal=True)
        logits: Tensor = self.head(self.norm(hidden))
        return logits


class Lines(Dataset[Tensor]):
    """A dataset of lines, each as a start token followed by the line's bytes."""

    def __init__(self, lines: list[bytes]) -> None:
        self.lines = lines

    def __len__(self) -> int:
        return len(self.lines)

    def __getitem__(self, index: int) -> Tensor:
        return torch.tensor([_START, *self.lines[index]])


@tuner.cached
def datasets(path: str | None) -> tuple[Lines, Lines]:
    """Return the training and validation sets of a text file, or of Python's language reference.

    Duplicate lines are dropped, and long lines are cut into pieces. Every tenth piece is for validation.
    """
    text = Path(path).expanduser().read_bytes() if path else "\n".join(topics.values()).encode()
    lines = dict.fromkeys(line.strip() for line in text.splitlines())
    pieces = [line[start : start + LONGEST] for line in lines for start in range(0, len(line), LONGEST)]
    if len(pieces) < 2:
        raise ValueError(f"{path} needs at least two distinct lines, to train on and to validate on")
    return Lines([piece for index, piece in enumerate(pieces) if index % 10]), Lines(pieces[::10])


def collate(lines: list[Tensor]) -> dict[str, Tensor]:
    """Pad the lines into `inputs` and next-byte `targets`. Padded targets are -100."""
    return {
        "inputs": pad_sequence([line[:-1] for line in lines], batch_first=True),
        "targets": pad_sequence([line[1:] for line in lines], batch_first=True, padding_value=_NO_TARGET),
    }
