"""A pretrained text network, left as it is, and a small model on its embeddings."""

import numpy as np
import pandas as pd

from dsray.ml import Array, Context, Predict
from dsray.ml.changes import batch_remedies, head_changes, head_remedy, head_seconds
from dsray.ml.head import HEAD_SPACE, fit_head
from dsray.ml.media import row_texts
from dsray.recipes import Change, Profile, Recipe, Remedy, recipe

BACKBONE = "sentence-transformers/all-MiniLM-L6-v2"
TOKENS = 128
BATCH = 64
GPU = True
PRETRAINED = [BACKBONE]
SPACE = HEAD_SPACE


@recipe
def text_frozen(data: Profile) -> Recipe:
    tokens = min(data.text_length // 4 + 8, 256 if data.gpus else 128)
    running = (data.rows + data.test_rows) * (0.0005 if data.gpus else tokens * 0.0002)
    longer, is_cut = "Read twice as far into each text.", data.text_length // 4 > tokens
    larger, mpnet = "Use MPNet, which is five times as large.", "sentence-transformers/all-mpnet-base-v2"
    shorter = "Read only the start of each text, with the small network."
    return Recipe(
        "frozen text network",
        "A kernel model on a pretrained network's embedding of each row's text.",
        {"TOKENS": tokens},
        when=data.texts > 0 and data.numeric,
        extra="text",
        gain=10,
        seconds=head_seconds(data),
        once=15 + running,
        joint=True,
        most_share=0.25,
        improvements=[
            *head_changes(data),
            Change("longer texts", longer, {"TOKENS": tokens * 2}, once=5 + running * 2, when=is_cut),
            Change("larger network", larger, {"BACKBONE": mpnet}, once=10 + running * 7),
        ],
        remedies=[
            *batch_remedies(BATCH),
            Remedy(
                "shorter texts", shorter, {"TOKENS": tokens // 3, "BACKBONE": BACKBONE}, kinds=("memory", "timeout")
            ),
            head_remedy(data),
        ],
    )


def fit(X: pd.DataFrame, y: Array, context: Context) -> Predict:
    return fit_head(X, y, context)


def embed(rows: pd.DataFrame, context: Context) -> Array:
    import torch
    from transformers import AutoModel, AutoTokenizer

    tokenizer, network = AutoTokenizer.from_pretrained(PRETRAINED[0]), AutoModel.from_pretrained(PRETRAINED[0])
    texts, parts = row_texts(rows), []
    network.to(context.device).eval()
    order = np.argsort([len(text) for text in texts])  # texts of like length need little padding
    with torch.inference_mode():
        for start in range(0, len(texts), BATCH):
            chosen = [texts[place] for place in order[start : start + BATCH]]
            batch = tokenizer(chosen, padding=True, truncation=True, max_length=TOKENS, return_tensors="pt")
            batch = batch.to(context.device)
            summed = (network(**batch).last_hidden_state * batch["attention_mask"][:, :, None]).sum(1)
            parts.append(torch.nn.functional.normalize(summed).cpu().numpy())
    return np.vstack(parts)[np.argsort(order)]
