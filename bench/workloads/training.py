"""Trains a small network on one core, for as many steps as the argument says."""

import sys

import torch

torch.set_num_threads(1)
torch.manual_seed(0)
layers = [torch.nn.Linear(784, 512), torch.nn.ReLU(), torch.nn.Linear(512, 256), torch.nn.ReLU()]
model = torch.nn.Sequential(*layers, torch.nn.Linear(256, 10))
optimizer = torch.optim.Adam(model.parameters())
for _ in range(int(sys.argv[1])):
    inputs, labels = torch.randn(128, 784), torch.randint(10, (128,))
    loss = torch.nn.functional.cross_entropy(model(inputs), labels)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
