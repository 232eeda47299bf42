"""A pretrained image network, left as it is, and a small model on its features."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from dsray.ml import Array, Context, Predict
from dsray.ml.changes import batch_remedies, head_changes, head_remedy, head_seconds
from dsray.ml.head import HEAD_SPACE, fit_head
from dsray.ml.media import read_image
from dsray.ml.sounds import read_spectrogram
from dsray.ml.task import GPUS, IMAGES, SOUNDS
from dsray.recipes import Change, Profile, Recipe, Remedy, recipe

DINO = "timm/vit_small_patch14_dinov2.lvd142m"
RESNET = "timm/resnet18.a1_in1k"
BACKBONE = DINO if GPUS else RESNET
SPECTROGRAMS = False  # read the sounds, in place of the images
SIZE = 224
MIRROR = False
BATCH = 64
FILE_COLUMNS = SOUNDS if SPECTROGRAMS else IMAGES
SIDE = SIZE // 14 * 14 if "patch14" in BACKBONE else SIZE  # in pixels
GPU = True
PRETRAINED = [BACKBONE]
SPACE = HEAD_SPACE


@recipe
def image_frozen(data: Profile) -> Recipe:
    return frozen_recipe(data, sounds=False)


@recipe
def sound_frozen(data: Profile) -> Recipe:
    name, plan = "frozen network on spectrograms", "A kernel model on a pretrained image network's view of each sound."
    return replace(frozen_recipe(data, sounds=True), name=name, plan=plan, extra="audio", gain=10)


def frozen_recipe(data: Profile, sounds: bool) -> Recipe:
    size = 224 if data.gpus else 96 if sounds or data.image_side <= 64 else 160
    reading = 0.002 + min(data.sound_seconds, 30) * 0.002 if sounds else 0.0005 + data.image_side**2 / 2e8
    running = 0.001 if data.gpus else 0.04 * (size / 224) ** 2

    def once(slowdown: float) -> float:
        return 4 + data.files * (reading + running * slowdown)

    dino, mirrored = "Use DINOv2, whose features suit more kinds of image.", "Average over each image and its mirror."
    smaller = "Show the smallest network few pixels, to need less memory and time."
    return Recipe(
        "frozen network on images",
        "A kernel model on what a pretrained image network sees in each image.",
        {"SPECTROGRAMS": sounds, "SIZE": size},
        when=bool(data.sounds if sounds else data.images) and not data.regions,
        extra="vision",
        gain=20,
        seconds=head_seconds(data),
        once=4 + once(1),
        joint=True,
        most_share=0.5,
        improvements=[
            Change("self-supervised network", dino, {"BACKBONE": DINO}, once=once(3.5)),
            *head_changes(data),
            Change("larger input", "Show the network more pixels.", {"SIZE": size + size // 64 * 32}, once=once(2.2)),
            Change("deeper network", "Use ResNet-50.", {"BACKBONE": "timm/resnet50.a1_in1k"}, once=once(3)),
            Change("mirrored too", mirrored, {"MIRROR": True}, once=once(2), when=not sounds),
        ],
        remedies=[
            *batch_remedies(BATCH),
            Remedy(
                "smaller input", smaller, {"SIZE": 64, "BACKBONE": RESNET, "MIRROR": False}, kinds=("memory", "timeout")
            ),
            head_remedy(data),
        ],
    )


def fit(X: pd.DataFrame, y: Array, context: Context) -> Predict:
    return fit_head(X, y, context)


def embed(rows: pd.DataFrame, context: Context) -> Array:
    import timm
    import torch

    options = {"img_size": SIDE} if "vit_" in BACKBONE else {"features_only": True, "out_indices": (-2, -1)}
    network = timm.create_model(f"hf-hub:{PRETRAINED[0]}", pretrained=True, **options)
    mean, std = (torch.tensor(network.pretrained_cfg[key], device=context.device) for key in ("mean", "std"))
    network.to(context.device, memory_format=torch.channels_last).eval()

    def features(images: Any) -> Any:
        if "vit_" in BACKBONE:
            tokens = network.forward_features(images)
            pooled = [tokens[:, 0], tokens[:, 1:].mean(1)]
        else:
            # The last stage is tied to what the network was trained for, so the one before it is read too.
            pooled = [stage.mean((2, 3)) for stage in network(images)]
        return torch.cat([torch.nn.functional.normalize(part) for part in pooled], 1)

    def vectors(paths: pd.Series) -> Array:
        read = pool.map(lambda path: read_spectrogram(path, SIDE) if SPECTROGRAMS else read_image(path, SIDE), paths)
        images = ((torch.from_numpy(np.stack(list(read))).to(context.device) / 255 - mean) / std).permute(0, 3, 1, 2)
        result = features(images) + features(images.flip(3)) if MIRROR else features(images)
        return result.cpu().numpy()

    with ThreadPoolExecutor(context.threads) as pool, torch.inference_mode():
        starts = range(0, len(rows), BATCH)
        return np.hstack([np.vstack([vectors(rows[name][k : k + BATCH]) for k in starts]) for name in FILE_COLUMNS])
