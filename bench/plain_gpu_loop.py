"""The peer for photos on a GPU: `photo-normal`'s backbone and schedule, in a DataLoader and eager float32.

python -m bench.plain_gpu_loop CLOTHING_DIRECTORY [WEIGHTS_DIRECTORY]
"""

import json
import sys
import time
from pathlib import Path

import timm
import torch
from torch.utils.data import DataLoader
from torchvision import transforms
from torchvision.datasets import ImageFolder

from bench.plain_loop import run_plain_training
from edgeclf.models.backbones import fetch_weights_file
from edgeclf.models.recipe import read_recipe

WORKER_COUNT = 8


def main(data_directory, weights_directory=None):
    start_time = time.perf_counter()
    recipe = read_recipe("photo-normal")
    steps = [
        transforms.RandomResizedCrop(recipe.size, scale=(0.6, 1)),
        transforms.RandomHorizontalFlip(),
        transforms.ColorJitter(0.3, 0.3, 0.3),
        transforms.ToTensor(),
        transforms.Normalize(timm.data.IMAGENET_DEFAULT_MEAN, timm.data.IMAGENET_DEFAULT_STD),
    ]
    images = ImageFolder(data_directory / "train", transforms.Compose(steps))
    loader = DataLoader(
        images, recipe.batch_size, shuffle=True, num_workers=WORKER_COUNT, persistent_workers=True
    )
    weights = {"file": str(fetch_weights_file(recipe.backbone, weights_directory))}
    model = timm.create_model(
        recipe.backbone, pretrained=True, pretrained_cfg_overlay=weights, num_classes=len(images.classes)
    ).cuda()
    optimiser = torch.optim.AdamW(model.parameters(), recipe.learning_rate)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimiser, recipe.learning_rate, recipe.epochs * len(loader)
    )
    run_plain_training(model, loader, optimiser, recipe.epochs, schedule)
    torch.cuda.synchronize()
    print(json.dumps({"seconds": time.perf_counter() - start_time}))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
