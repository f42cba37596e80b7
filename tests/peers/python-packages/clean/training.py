"""A PyTorch training loop. With the argument `keep`, it keeps each step's loss and graph."""

import sys

import torch

torch.manual_seed(0)
model = torch.nn.Sequential(torch.nn.Linear(64, 256), torch.nn.ReLU(), torch.nn.Linear(256, 10))
optimizer = torch.optim.Adam(model.parameters())
data = torch.utils.data.TensorDataset(torch.randn(640, 64), torch.randint(10, (640,)))
losses = []
for _ in range(30):
    for inputs, labels in torch.utils.data.DataLoader(data, batch_size=64, shuffle=True):
        loss = torch.nn.functional.cross_entropy(model(inputs), labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if "keep" in sys.argv:
            losses.append(loss)
print(loss.item() < 3)
