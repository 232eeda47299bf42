"""A pretrained T5 network, fine-tuned to read a row and write its target."""

import re
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch.nn import functional as F
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

from dsray.ml import Array, Context, Predict
from dsray.ml.changes import batch_remedies, longer_training, training_seconds
from dsray.ml.media import row_texts
from dsray.ml.training import BATCH, learn, mixed_precision
from dsray.recipes import Change, Profile, Recipe, Remedy, recipe

BACKBONE = "google-t5/t5-small"
TOKENS = 192
BEAMS = 1
GPU = True
PRETRAINED = [BACKBONE]
SPACE = {"learning_rate": {"low": 1e-4, "high": 3e-3, "log": True, "default": 8e-4}}


@recipe
def writer(data: Profile) -> Recipe:
    tokens = min(data.text_length + 8 * len(data.sources) + 4, 512 if data.gpus else 192)
    epochs = min(max(30000 // data.rows, 2), 20)
    epoch = data.rows * (0.004 if data.gpus else 0.012 + (tokens + data.target_length / 2) * 0.0012)
    larger, beams = "Use Flan-T5 base, which is four times as large.", "Weigh three beginnings at once while writing."
    return Recipe(
        "text writer",
        "Train a pretrained T5 network to write each row's target from its cells.",
        {"TOKENS": tokens, "BATCH": 16, "EPOCHS": epochs, "PREDICTION_COST": 1.5},
        when=data.problem == "text" and bool(data.sources),
        extra="text",
        gain=20,
        seconds=training_seconds(data, epoch, epochs, fewest=min(1, 2000 / data.rows)),
        once=5,
        joint=True,
        most_share=0.7,
        improvements=[
            longer_training(epochs),
            Change("larger network", larger, {"BACKBONE": "google/flan-t5-base", "TIME_SHARE": 0.6}, slowdown=4),
            Change("beam search", beams, {"BEAMS": 3, "PREDICTION_COST": 4.5}, slowdown=1.4),
        ],
        remedies=[
            *batch_remedies(16),
            Remedy(
                "less training",
                "Train the small network briefly, on the start of each row.",
                {"TOKENS": tokens // 2, "BACKBONE": BACKBONE, "BEAMS": 1, "PREDICTION_COST": 1.5, "TIME_SHARE": 0.1},
                kinds=("memory", "timeout"),
            ),
        ],
    )


def fit(X: pd.DataFrame, y: Array, context: Context) -> Predict:
    torch.manual_seed(context.seed)
    tokenizer, sources = AutoTokenizer.from_pretrained(PRETRAINED[0]), row_texts(X)
    network = AutoModelForSeq2SeqLM.from_pretrained(PRETRAINED[0]).to(context.device)
    # The vocabulary lacks some characters, so each of those is read and written as a number.
    used = sorted(set("".join([*sources[:20000], *y[:20000]])))
    lacking = [c for c in used if tokenizer.decode(tokenizer.encode(f"a{c}a"), skip_special_tokens=True) != f"a{c}a"]
    characters = {f"#{number};": character for number, character in enumerate(lacking)}
    encoding = str.maketrans({character: code for code, character in characters.items()})
    longest = min(512, max(len(tokenizer.encode(text.translate(encoding))) for text in y[:2000]) + 4)

    def tokenize(texts: Iterable[str], most: int) -> Any:
        encoded = [text.translate(encoding) for text in texts]
        return tokenizer(encoded, padding=True, truncation=True, max_length=most, return_tensors="pt")

    def read(rows: Array) -> tuple[Any, Any]:
        return tokenize([sources[row] for row in rows], TOKENS), tokenize(y[rows], longest)

    def losses(batch: tuple[Any, Any], rows: Array) -> torch.Tensor:
        given, wanted = (part.to(context.device) for part in batch)
        labels = wanted["input_ids"].masked_fill(wanted["attention_mask"] == 0, -100)
        logits = network(**given, decoder_input_ids=network.prepare_decoder_input_ids_from_labels(labels)).logits
        each = F.cross_entropy(logits.float().flatten(0, 1), labels.flatten(), reduction="none").view_as(labels)
        return each.sum(1) / wanted["attention_mask"].sum(1).float().mean()

    rates = [(network.parameters(), context.params["learning_rate"] * (BATCH / 16) ** 0.5)]
    learn(network, rates, read, losses, np.arange(len(y)), context)

    def predict(rows: pd.DataFrame) -> list[str]:
        texts = row_texts(rows)
        distinct, written = sorted(set(texts), key=len), []
        for start in range(0, len(distinct), BATCH * 4):
            batch = tokenize(distinct[start : start + BATCH * 4], TOKENS).to(context.device)
            with mixed_precision(context):
                tokens = network.eval().generate(**batch, max_new_tokens=longest, num_beams=BEAMS)
            written += tokenizer.batch_decode(tokens, skip_special_tokens=True, clean_up_tokenization_spaces=False)
        answers = dict(zip(distinct, written, strict=True))
        return [re.sub(r"#\d+;", lambda code: characters.get(code[0], code[0]), answers[t]).strip() for t in texts]

    return predict
