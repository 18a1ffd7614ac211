import sys

import torch
from pace import paced
from torch.utils.data import DataLoader, Dataset


class Noisy(Dataset):
    def __len__(self):
        return 400

    def __getitem__(self, index):
        return torch.randn(4) + index / 400


torch.manual_seed(0)
model = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.Dropout(), torch.nn.Linear(8, 4))
loader = DataLoader(Noisy(), shuffle=True, num_workers=2, persistent_workers=True)
for x in paced(loader, sys.argv[1]):
    (loss := (model(x) - x).square().mean()).backward()
    with torch.no_grad():
        for weight in model.parameters():
            weight -= 0.01 * weight.grad
            weight.grad = None
print(f"result={loss.item()!r}")
