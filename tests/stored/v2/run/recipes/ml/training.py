"""The training loop of the PyTorch recipes, and fine-tuning on top of it."""

import contextlib
import copy
import functools
import os
import time
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import distributed, nn
from torch.nn import functional as F

from dsray.ml import Array, Context, Predict
from dsray.ml.media import TableFeatures
from dsray.ml.targets import TargetMatrix
from dsray.ml.task import ABSOLUTE, CLASSIFIES, FOLDS, MIXED, PROBLEM, QUANTILE, ROWS, SECONDS

BATCH = 32
EPOCHS = 10
TIME_SHARE = 0.3  # of the run's time, for all folds
SECONDS_PER_ROW = float(f"{TIME_SHARE * SECONDS / FOLDS / ROWS:.3g}") if SECONDS else float("inf")  # over all epochs
PREDICTION_COST = 1.0  # the time to predict a row, over the time to train on it
TRAINING_FOLDS = FOLDS - 1 or 4  # training rows for each held-out row
PROCESSES = 1  # the most GPUs to train on, each with a batch of its own
SAVE_EVERY = 60  # seconds between checkpoints


def fine_tune(backbone: nn.Module, X: pd.DataFrame, y: Array, context: Context) -> Predict:
    """Train a backbone with a new last layer. It must turn a batch from its `read` into `width` features."""
    if PROCESSES > 1:
        with process_group(context):
            return fit_network(backbone, X, y, context)
    return fit_network(backbone, X, y, context)


@contextlib.contextmanager
def process_group(context: Context) -> Iterator[None]:
    """Run a block in a fork for each GPU too. Only this process comes out of it."""
    count = 1 if torch.cuda.is_initialized() else min(PROCESSES, context.gpus)  # CUDA doesn't survive a fork
    if count < 2:
        yield
        return
    store = context.scratch / f"group_{time.monotonic_ns()}"
    rank = next((rank for rank in range(1, count) if os.fork() == 0), 0)
    try:
        if context.device == "cuda":
            torch.cuda.set_device(rank)
        backend, patience = "nccl" if context.device == "cuda" else "gloo", timedelta(seconds=context.seconds_left + 5)
        distributed.init_process_group(backend, store.as_uri(), patience, count, rank)
        torch.manual_seed(context.seed + rank)
        yield
    except BaseException:
        if rank:
            traceback.print_exc()
        raise
    finally:
        if rank:
            os._exit(0)
        if distributed.is_initialized():
            distributed.destroy_process_group()


def average_over_processes(tensors: list[torch.Tensor]) -> None:
    joined = torch.cat([tensor.flatten() for tensor in tensors])
    distributed.all_reduce(joined)
    for tensor, part in zip(tensors, joined.split([tensor.numel() for tensor in tensors]), strict=True):
        tensor.copy_(part.view(tensor.shape) / distributed.get_world_size())


def fit_network(backbone: nn.Module, X: pd.DataFrame, y: Array, context: Context) -> Predict:
    target = TargetMatrix()
    truth = torch.from_numpy(target.fit_transform(y, context.classes))
    if MIXED:
        table = TableFeatures()
        columns = torch.from_numpy(table.fit_transform(X, y, context))
        side = nn.Sequential(nn.Linear(columns.shape[1], 64), nn.GELU())
    last = nn.Linear(backbone.width + 64 if MIXED else backbone.width, truth.shape[1])
    nn.init.zeros_(last.weight)
    if PROBLEM == "multilabel":
        last.bias.data = truth.mean(0).logit(1e-3)
    elif CLASSIFIES:
        last.bias.data = (truth.mean(0) + 1e-4).log()
    network = nn.ModuleList([backbone, last, side] if MIXED else [backbone, last]).to(context.device)

    def losses(batch: Any, rows: Array) -> torch.Tensor:
        features = backbone(batch, context.device)
        if MIXED:
            features = torch.cat([features, side(columns[rows].to(context.device))], 1)
        outputs, wanted = last(features).float(), truth[rows].to(context.device)
        if PROBLEM == "multilabel":
            return F.binary_cross_entropy_with_logits(outputs, wanted, reduction="none").mean(1)
        if CLASSIFIES:
            return F.cross_entropy(outputs, wanted, reduction="none")
        if QUANTILE:
            return ((wanted - outputs) * (QUANTILE - (wanted < outputs).float())).mean(1)
        if ABSOLUTE:
            return F.smooth_l1_loss(outputs, wanted, reduction="none", beta=0.05).mean(1)
        return F.mse_loss(outputs, wanted, reduction="none").mean(1)

    rate = context.params["learning_rate"] * (BATCH / 32) ** 0.5
    rates = [(backbone.parameters(), rate), (network[1:].parameters(), max(rate * 3, 2e-3))]
    cache: dict[str, Array] = {}
    learn(network, rates, lambda rows: backbone.read(X.take(rows), context, cache), losses, np.arange(len(y)), context)

    def predict(rows: pd.DataFrame) -> Array:
        network.eval()
        outputs = []
        with torch.inference_mode(), mixed_precision(context):
            for part in (rows[k : k + BATCH * 2] for k in range(0, len(rows), BATCH * 2)):
                features = backbone(backbone.read(part, context), context.device)
                if MIXED:
                    extra = torch.from_numpy(table.transform(part)).to(context.device)
                    features = torch.cat([features, side(extra)], 1)
                outputs.append(last(features).float().cpu())
        return target.inverse_transform(torch.cat(outputs).double().numpy())

    return predict


def learn(
    network: nn.Module,
    rates: list[tuple[Any, float]],
    read: Callable[[Array], Any],
    losses: Callable[[Any, Array], torch.Tensor],
    positions: Array,
    context: Context,
    validate: Callable[[], float] | None = None,
) -> None:
    """Train with AdamW on the rows at `positions`. A retry goes on from a checkpoint.

    `read` loads a batch, `losses` gives each of its rows' loss, and `validate` gives a loss for early stopping.
    The learning rate rises and then falls over EPOCHS, or faster if time is short.
    """
    groups = [{"params": parameters, "peak": rate} for parameters, rate in rates]
    optimizer = torch.optim.AdamW(groups, weight_decay=0.02, fused=True)
    weights = torch.tensor(np.ones(positions.max() + 1) if context.weights is None else context.weights)
    rank, count = 0, 1
    if PROCESSES > 1 and distributed.is_initialized():
        rank, count = distributed.get_rank(), distributed.get_world_size()
        average_over_processes([parameter.data for parameter in network.parameters()])  # new layers start alike
    batches = max(1, len(positions) // (BATCH * count))
    state: dict[str, Any] = {"step": 0, "done": 0.0, "spent": 0.0, "best": None, "lowest": np.inf, "best_step": 0}
    checkpoint = context.scratch / "checkpoint.pt"
    if checkpoint.exists():
        state, network_state, optimizer_state = torch.load(checkpoint, context.device)
        network.load_state_dict(network_state)
        optimizer.load_state_dict(optimizer_state)

    @functools.lru_cache(1)
    def shuffled(epoch: int) -> Array:
        return np.random.default_rng([context.seed, epoch]).permutation(positions)

    def load(step: int) -> tuple[Array, Any]:
        rows = shuffled(step // batches)[step % batches * BATCH * count :][: BATCH * count][rank::count]
        return rows, read(rows)

    rows_to_predict = len(context.test) + len(positions) / TRAINING_FOLDS
    step_times: list[float] = []
    now = saved_at = time.monotonic()
    with ThreadPoolExecutor(1) as loader:  # the next batch is read while this one is learned
        coming = loader.submit(load, state["step"])
        while state["done"] < 1:
            rows, batch = coming.result()
            coming = loader.submit(load, state["step"] + 1)
            for group in optimizer.param_groups:
                group["lr"] = group["peak"] * min(0.05 + state["done"] * 10, (1 - state["done"]) / 0.9, 1)
            network.train()
            with mixed_precision(context):
                loss = (losses(batch, rows) * weights[rows].float().to(context.device)).mean()
            optimizer.zero_grad()
            loss.backward()
            if PROCESSES > 1 and count > 1:
                average_over_processes([one.grad for one in network.parameters() if one.grad is not None])
            nn.utils.clip_grad_norm_(network.parameters(), 2.0)
            optimizer.step()
            state["step"] += 1
            if validate and state["step"] % batches == 0:
                if (loss := validate()) < state["lowest"]:
                    state |= {"best": copy.deepcopy(network.state_dict()), "lowest": loss, "best_step": state["step"]}
                elif state["step"] > state["best_step"] * 1.3 + 8 * batches:
                    break
            took, now = time.monotonic() - now, time.monotonic()
            if len(step_times) < 30:
                step_times.append(took)
            reserve = 1 + rows_to_predict / BATCH * float(np.median(step_times[1:] or [0])) * PREDICTION_COST
            state["spent"] += took
            left = min(SECONDS_PER_ROW * len(positions) - state["spent"], context.seconds_left * 0.9 - reserve)
            by_time = (1 - state["done"]) * took / (took + max(left, 0)) + 1e-9
            state["done"] += max(1.000001 / (EPOCHS * batches), by_time)
            if PROCESSES > 1 and count > 1:  # all must stop at the same step
                distributed.broadcast(
                    done := torch.tensor(state["done"], dtype=torch.float64, device=context.device), 0
                )
                state["done"] = done.item()
            if now - saved_at > SAVE_EVERY and rank == 0:
                torch.save([state, network.state_dict(), optimizer.state_dict()], checkpoint.with_suffix(".new"))
                checkpoint.with_suffix(".new").replace(checkpoint)
                saved_at = time.monotonic()
    if validate and state["best"] and validate() > state["lowest"]:
        network.load_state_dict(state["best"])
    checkpoint.unlink(missing_ok=True)  # the folder may be used for another model
    network.zero_grad()
    print(f"Trained for {state['step'] / batches:.1f} of {EPOCHS} epochs.")


def mixed_precision(context: Context) -> torch.autocast:
    """Compute in bfloat16, on GPUs that have it."""
    supported = context.device == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.autocast(str(context.device), torch.bfloat16, enabled=supported)
