"""Plain training loops whose objectives need the whole batch. As a script, it saves each one's weights."""

import json
import os
import signal
import sys

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

STEPS = 6


def mlp(inputs, outputs, dropout, *middle):
    return nn.Sequential(
        nn.Linear(inputs, 32), *middle, nn.Tanh(), nn.Dropout(dropout), nn.Linear(32, outputs)
    )


def classifier(loss, *middle):
    def build(dropout):
        model = mlp(8, 4, dropout, *(layer() for layer in middle))
        return [model], [lambda x, y: loss(model, x, y)]

    return build


def contrastive(model, x, y):
    one, other = F.normalize(model(x)), F.normalize(model(x + 0.5 * x.roll(1, 1)))
    return F.cross_entropy(one @ other.T / 0.5, torch.arange(len(x)))


def penalized(model, x, y):
    x = x.clone().requires_grad_()
    logits = model(x)
    (slope,) = torch.autograd.grad(logits.sum(), x, create_graph=True)
    return F.cross_entropy(logits, y) + (slope.norm(dim=1) - 1).square().mean()


def gan(dropout):
    generator, critic = mlp(3, 8, dropout), mlp(8, 1, dropout)

    def for_critic(x, y):
        fake = generator(torch.randn(len(x), 3)).detach()
        return F.softplus(-critic(x)).mean() + F.softplus(critic(fake)).mean()

    def for_generator(x, y):
        critic.requires_grad_(False)
        loss = F.softplus(-critic(generator(torch.randn(len(x), 3)))).mean()
        critic.requires_grad_(True)
        return loss

    return [critic, generator], [for_critic, for_generator]


class Vae(nn.Module):
    def __init__(self, dropout):
        super().__init__()
        self.encoder, self.decoder, self.kl = mlp(8, 4, dropout), mlp(2, 8, dropout), 0

    def forward(self, x):
        mean, log_deviation = self.encoder(x).chunk(2, 1)
        self.kl = (mean.square() + log_deviation.exp().square() - 2 * log_deviation).sum()
        return self.decoder(mean + log_deviation.exp() * torch.randn_like(mean))


def vae(dropout):
    model = Vae(dropout)
    return [model], [lambda x, y: (model(x) - x).square().sum() / 100 + model.kl / 100]


class Recurrent(nn.Module):
    def __init__(self, dropout):
        super().__init__()
        self.lstm, self.head = nn.LSTM(2, 16, 2, batch_first=True, dropout=dropout), nn.Linear(16, 4)

    def forward(self, x):
        outputs, state = self.lstm(x.unflatten(1, (4, 2)))
        return self.head(outputs[:, -1]), state


def lstm(dropout):
    model = Recurrent(dropout)
    return [model], [lambda x, y: F.cross_entropy((found := model(x))[0], y) + found[1][1].square().mean()]


class Block(nn.Module):
    def __init__(self, dropout):
        super().__init__()
        self.norm, self.projection, self.dropout = nn.LayerNorm(16), nn.Linear(16, 48), dropout

    def forward(self, x):
        parts = (
            each.unflatten(2, (2, 8)).transpose(1, 2) for each in self.projection(self.norm(x)).chunk(3, 2)
        )
        attended = F.scaled_dot_product_attention(*parts, dropout_p=self.dropout, is_causal=True)
        return x + attended.transpose(1, 2).flatten(2)


class Tied(nn.Module):
    def __init__(self, dropout):
        super().__init__()
        self.embedding, self.head = nn.Embedding(10, 16), nn.Linear(16, 10, bias=False)
        self.blocks = nn.ModuleList(Block(dropout) for _ in range(2))
        self.embedding.weight = self.head.weight

    def forward(self, tokens, targets):
        x = self.embedding(tokens)
        for block in self.blocks:
            x = block(x)
        logits = self.head(x)
        return logits, F.cross_entropy(logits.flatten(0, 1), targets.flatten())


def tied(dropout):
    model = Tied(dropout)
    return [model], [lambda x, y: model((tokens := (x.abs() * 7).long() % 10)[:, :-1], tokens[:, 1:])[1]]


def lora(dropout):
    from peft import LoraConfig, get_peft_model
    from transformers import GPT2Config, GPT2LMHeadModel

    rates = dict.fromkeys(("resid_pdrop", "embd_pdrop", "attn_pdrop"), dropout)
    sizes = {"vocab_size": 10, "n_embd": 16, "n_layer": 1, "n_head": 2, "bos_token_id": 0, "eos_token_id": 0}
    config = LoraConfig(task_type="CAUSAL_LM", r=2, lora_dropout=dropout, fan_in_fan_out=True)
    model = get_peft_model(GPT2LMHeadModel(GPT2Config(**sizes, **rates)), config).train()
    return [model], [lambda x, y: model(tokens := (x.abs() * 7).long() % 10, labels=tokens).loss * 100]


OBJECTIVES = {
    "summed": classifier(lambda model, x, y: F.cross_entropy(model(x), y, reduction="sum") / 10),
    "class_weighted": classifier(
        lambda model, x, y: F.cross_entropy(model(x), y, torch.tensor([1.0, 1, 1, 9]))
    ),
    "masked": classifier(lambda model, x, y: F.cross_entropy(model(x), y.where(x[:, 0] < 0.5, -100))),
    "contrastive": classifier(contrastive),
    "penalty": classifier(penalized),
    "batch_norm": classifier(lambda model, x, y: F.cross_entropy(model(x), y), lambda: nn.BatchNorm1d(32)),
    "gan": gan,
    "vae": vae,
    "lstm": lstm,
    "tied": tied,
    "lora": lora,
}


def train(name, dropout=0.0, before_backward=lambda: None):
    torch.manual_seed(0)
    models, losses = OBJECTIVES[name](dropout)
    optimizers = [torch.optim.SGD(model.parameters(), 0.1, momentum=0.9) for model in models]
    loader = DataLoader(TensorDataset(torch.randn(46, 8), torch.randint(4, (46,))), 18, shuffle=True)
    for _ in range(STEPS // len(loader)):
        for x, y in loader:
            for optimizer, compute in zip(optimizers, losses, strict=True):
                optimizer.zero_grad()
                loss = compute(x, y)
                before_backward()
                loss.backward()
                optimizer.step()
    return [model.state_dict() for model in models]


def killer(at_calls):
    """Kills a follower between a forward and a backward pass. Followers are the peers of our sockets."""
    calls = iter(range(10**9))

    def kill():
        if next(calls) in at_calls:
            import psutil

            ours = {each.laddr for each in psutil.Process().net_connections() if each.status == "ESTABLISHED"}
            peers = (each.pid for each in psutil.net_connections() if each.raddr in ours and each.pid)
            os.kill(next(peers), signal.SIGKILL)

    return kill


if __name__ == "__main__":
    params = json.loads(sys.argv[1])
    kill = killer(params.get("kills", ()))
    torch.save({name: train(name, params["dropout"], kill) for name in params["names"]}, "result.pt")
