"""The peer for small images: a DataLoader and eager float32 torch, running a recipe as written.

python -m bench.plain_loop RECIPE
"""

import json
import sys
import time

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from edgeclf import Preprocessing
from edgeclf.data.dataset import DataSpec
from edgeclf.data.reading import read_dataset
from edgeclf.models.layers import build_layers
from edgeclf.models.recipe import read_recipe


def run_plain_training(model, loader, optimiser, epochs, schedule=None):
    device = next(model.parameters()).device
    model.train()
    for _ in range(epochs):
        for images, classes in loader:
            optimiser.zero_grad()
            nn.functional.cross_entropy(model(images.to(device)), classes.to(device)).backward()
            optimiser.step()
            if schedule:
                schedule.step()
    return model.eval()


def main(name):
    start_time = time.perf_counter()
    recipe = read_recipe(name)
    data = read_dataset(DataSpec("fashion-mnist"))
    torch.manual_seed(0)
    images = torch.tensor(data.sources).view(-1, 1, 28, 28).float()
    classes = torch.tensor([data.labels.index(sample.label) for sample in data.samples])
    is_train = torch.tensor([sample.split == "train" for sample in data.samples])
    body, feature_count = build_layers(recipe.layers, Preprocessing(28, 28, 1))
    model = nn.Sequential(body, nn.Linear(feature_count, 10))
    loader = DataLoader(TensorDataset(images[is_train], classes[is_train]), recipe.batch_size, shuffle=True)
    run_plain_training(
        model, loader, torch.optim.Adam(model.parameters(), recipe.learning_rate), recipe.epochs
    )
    with torch.no_grad():
        predictions = torch.cat([model(batch).argmax(1) for batch in images[~is_train].split(500)])
    print(
        json.dumps(
            {
                "seconds": time.perf_counter() - start_time,
                "accuracy": (predictions == classes[~is_train]).float().mean().item(),
            }
        )
    )


if __name__ == "__main__":
    main(sys.argv[1])
