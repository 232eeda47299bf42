"""A pretrained image network, fine-tuned on images or spectrograms."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pandas as pd
import timm
import torch
from torch import nn
from torch.nn import functional as F

from dsray.ml import Array, Context, Predict
from dsray.ml.changes import batch_remedies, gpus_for_a_fold, longer_training, training_seconds
from dsray.ml.media import read_image, read_once
from dsray.ml.sounds import read_spectrogram
from dsray.ml.task import GPUS, IMAGES, SOUNDS
from dsray.ml.training import BATCH, PROCESSES, fine_tune
from dsray.recipes import Change, Profile, Recipe, Remedy, recipe

BACKBONE = "timm/resnet50.a1_in1k" if GPUS else "timm/resnet18.a1_in1k"
FROM_SCRATCH = False
SPECTROGRAMS = False  # read the sounds, in place of the images
SIZE = 224
MIRROR = False
ERASE = False
FILE_COLUMNS = SOUNDS if SPECTROGRAMS else IMAGES
MODEL = BACKBONE.removeprefix("timm/") if FROM_SCRATCH else f"hf-hub:{BACKBONE}"
MOST_CACHED = 300_000_000 // (3 * SIZE**2)  # decoded images, which later epochs need not read again
GPU = PROCESSES if PROCESSES > 1 else True
PRETRAINED = [] if FROM_SCRATCH else [BACKBONE]
SPACE = {
    "learning_rate": {"low": 1e-4, "high": 5e-3, "log": True, "default": 1e-3},
    "jitter": {"low": 0.0, "high": 0.35, "default": 0.12},
}


@recipe
def image_tuned(data: Profile) -> Recipe:
    return tuned_recipe(data, sounds=False)


@recipe
def sound_tuned(data: Profile) -> Recipe:
    plan = "Train all of a pretrained image network on the sounds' spectrograms, with random shifts."
    return replace(tuned_recipe(data, sounds=True), name="fine-tuned network on spectrograms", plan=plan, extra="audio")


def tuned_recipe(data: Profile, sounds: bool) -> Recipe:
    is_small = sounds or data.image_side <= 64
    size = (128 if is_small else 224) if data.gpus else (64 if is_small else 128)
    epochs = min(max(40000 // data.rows, 4), 25)
    epoch = data.rows * (0.002 if data.gpus else 0.003 + 0.12 * (size / 224) ** 2)
    mirror = "Mirror images at random, and predict from both sides."
    erase = "Hide a random part of each input, so that no one part is relied on."
    smaller = "Show the smallest network few pixels, to need less memory and time."
    scratch, no_weights = "The weights can't be had, so start from random ones.", "The weights .* can't be fetched"
    return Recipe(
        "fine-tuned network on images",
        "Train all of a pretrained image network on the images, with random shifts.",
        {"SPECTROGRAMS": sounds, "SIZE": size, "EPOCHS": epochs, "PROCESSES": gpus_for_a_fold(data, epoch * epochs)},
        when=bool(data.sounds if sounds else data.images) and data.numeric,
        extra="vision",
        gain=40 if data.gpus else 8,
        seconds=training_seconds(data, epoch, epochs, fewest=1),
        once=5,
        joint=True,
        most_share=0.6,
        improvements=[
            Change("mirroring", mirror, {"MIRROR": True}, slowdown=1.1, when=not sounds),
            longer_training(epochs),
            Change(
                "larger input", "Show more pixels.", {"SIZE": size + size // 64 * 32, "TIME_SHARE": 0.6}, slowdown=2
            ),
            Change("random erasing", erase, {"ERASE": True}),
            Change(
                "deeper network",
                "Use ResNet-50.",
                {"BACKBONE": "timm/resnet50.a1_in1k", "TIME_SHARE": 0.6},
                slowdown=2.5,
                when=not data.gpus,
            ),
        ],
        remedies=[
            *batch_remedies(BATCH),
            Remedy(
                "smaller input",
                smaller,
                {"SIZE": 48, "BACKBONE": "timm/resnet18.a1_in1k", "TIME_SHARE": 0.15},
                kinds=("memory", "timeout"),
            ),
            Remedy("no pretrained weights", scratch, {"FROM_SCRATCH": True}, kinds=("error",), match=no_weights),
        ],
    )


def fit(X: pd.DataFrame, y: Array, context: Context) -> Predict:
    torch.manual_seed(context.seed)
    return fine_tune(ImageBackbone(context.params["jitter"]), X, y, context)


class ImageBackbone(nn.Module):
    def __init__(self, jitter: float) -> None:
        super().__init__()
        self.network = timm.create_model(MODEL, pretrained=bool(PRETRAINED), num_classes=0)
        self.width, self.jitter = self.network.num_features * len(FILE_COLUMNS), jitter
        for key in ("mean", "std"):
            self.register_buffer(key, torch.tensor(self.network.pretrained_cfg[key]))

    def read(self, rows: pd.DataFrame, context: Context, cache: dict[str, Array] | None = None) -> torch.Tensor:
        def load(path: str) -> Array:
            return read_once(path, read_spectrogram if SPECTROGRAMS else read_image, SIZE, cache, MOST_CACHED)

        with ThreadPoolExecutor(context.threads) as pool:
            return torch.from_numpy(np.stack(list(pool.map(load, rows[list(FILE_COLUMNS)].to_numpy().ravel()))))

    def forward(self, pixels: torch.Tensor, device: str) -> torch.Tensor:
        images = ((pixels.to(device) / 255 - self.mean) / self.std).permute(0, 3, 1, 2)
        features = self.network(self.augment(images) if self.training else images)
        if MIRROR and not self.training:
            features = (features + self.network(images.flip(3))) / 2
        return features.reshape(-1, self.width)

    def augment(self, images: torch.Tensor) -> torch.Tensor:
        """Give each image a small random affine transform."""
        with torch.autocast(images.device.type, enabled=False):
            moves = (torch.rand(len(images), 2, 3, device=images.device) * 2 - 1) * self.jitter
            if SPECTROGRAMS:
                moves[:, 1], moves[:, 0, 1] = 0, 0  # only stretch and shift in time
            moves += torch.eye(2, 3, device=images.device)
            if MIRROR:
                moves[::2, 0] *= -1
            grid = F.affine_grid(moves, list(images.shape), align_corners=False)
            images = F.grid_sample(images, grid, padding_mode="border", align_corners=False)
        if ERASE:
            centres = torch.rand(2, len(images), 1, 1, device=images.device)
            distances = (torch.linspace(0, 1, SIZE, device=images.device) - centres).abs()
            across, down = distances < 0.06 if SPECTROGRAMS else distances < 0.2
            across, down = across[:, :, None, :], down[:, :, :, None]
            images = images.masked_fill(across | down if SPECTROGRAMS else across & down, 0)
        return images.contiguous(memory_format=torch.channels_last)
