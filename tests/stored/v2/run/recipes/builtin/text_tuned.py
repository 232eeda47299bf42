"""A pretrained transformer, fine-tuned on the texts."""

from typing import Any

import pandas as pd
import torch
from torch import nn
from transformers import AutoModel, AutoTokenizer

from dsray.ml import Array, Context, Predict
from dsray.ml.changes import batch_remedies, gpus_for_a_fold, longer_training, training_seconds
from dsray.ml.media import row_texts
from dsray.ml.task import GPUS
from dsray.ml.training import PROCESSES, fine_tune
from dsray.recipes import Change, Profile, Recipe, Remedy, recipe

MINI = "sentence-transformers/all-MiniLM-L6-v2"
BACKBONE = "distilbert/distilbert-base-uncased" if GPUS else MINI
TOKENS = 96
GPU = PROCESSES if PROCESSES > 1 else True
PRETRAINED = [BACKBONE]
SPACE = {"learning_rate": {"low": 1e-5, "high": 3e-4, "log": True, "default": 1.4e-4 if BACKBONE == MINI else 6e-5}}


@recipe
def text_tuned(data: Profile) -> Recipe:
    tokens = min(data.text_length // 4 + 8, 256 if data.gpus else 96)
    epochs = min(max(8000 // data.rows, 2), 8)
    epoch = data.rows * (0.003 if data.gpus else 0.006 + tokens * 0.0009)
    longer, is_cut = "Read twice as far into each text.", data.text_length // 4 > tokens
    return Recipe(
        "fine-tuned text network",
        "Train all of a pretrained transformer on the texts.",
        {
            "TOKENS": tokens,
            "BATCH": 16,
            "EPOCHS": epochs,
            "PROCESSES": gpus_for_a_fold(data, epoch * epochs),
            "PREDICTION_COST": 0.6,
        },
        when=data.texts > 0 and data.numeric,
        extra="text",
        gain=40 if data.gpus else 10,
        seconds=training_seconds(data, epoch, epochs, fewest=min(0.8, 8000 / data.rows)),
        once=5,
        joint=True,
        most_share=0.5,
        improvements=[
            Change("longer texts", longer, {"TOKENS": tokens * 2, "TIME_SHARE": 0.6}, slowdown=2, when=is_cut),
            Change(
                "larger network",
                "Use RoBERTa.",
                {"BACKBONE": "FacebookAI/roberta-base", "TIME_SHARE": 0.6},
                {"learning_rate": 3e-5},
                slowdown=2 if data.gpus else 7,
            ),
            longer_training(epochs),
        ],
        remedies=[
            *batch_remedies(16),
            Remedy(
                "shorter texts",
                "Read only the start of each text, with the small network.",
                {"TOKENS": tokens // 3, "BACKBONE": MINI, "TIME_SHARE": 0.15},
                kinds=("memory", "timeout"),
            ),
        ],
    )


def fit(X: pd.DataFrame, y: Array, context: Context) -> Predict:
    torch.manual_seed(context.seed)
    return fine_tune(TextBackbone(), X, y, context)


class TextBackbone(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.tokenizer = AutoTokenizer.from_pretrained(PRETRAINED[0])
        self.network = AutoModel.from_pretrained(PRETRAINED[0])
        self.network.get_input_embeddings().requires_grad_(False)  # they are many, and a small task meets few of them
        self.width = self.network.config.hidden_size

    def read(self, rows: pd.DataFrame, context: Context, cache: object = None) -> Any:
        return self.tokenizer(row_texts(rows), padding=True, truncation=True, max_length=TOKENS, return_tensors="pt")

    def forward(self, batch: Any, device: str) -> torch.Tensor:
        batch = batch.to(device)
        present = batch["attention_mask"][:, :, None]
        return (self.network(**batch).last_hidden_state * present).sum(1) / present.sum(1)
