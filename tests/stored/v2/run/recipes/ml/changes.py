"""Improvements and remedies that several recipes offer."""

from dsray.recipes import Change, Profile, Remedy


def log_target(data: Profile) -> Change:
    plan = "Fit the logarithm of the target, which has a long upper tail."
    is_logged = data.metric in ("rmsle", "mape", "smape") or (data.metric == "rmspe" and data.positive_target)
    return Change("log target", plan, {"LOG_TARGET": True}, when=data.skewed_target and not is_logged)


def ratios(data: Profile) -> Change:
    plan = "Combine pairs of the most informative numbers, and of numbers that move together."
    return Change("ratios and products", plan, {"RATIOS": True}, slowdown=1.5, when=data.numbers > 1)


def group_means(data: Profile) -> Change:
    plan = "Compare the most informative numbers with their means in the most informative categories."
    has_groups = data.numbers > 0 and data.categories + data.times > 0
    return Change("means by group", plan, {"AGGREGATES": True}, slowdown=1.4, when=has_groups)


def whole_numbers(data: Profile, slowdown: float = 1, **more: bool) -> Change:
    plan = "Also treat repeated whole numbers and days as categories."
    has_some = data.id_like + data.times > 0
    return Change("whole numbers as codes", plan, {"IDS": True, **more}, slowdown=slowdown, when=has_some)


def code_pairs(data: Profile, count: int, slowdown: float = 1, **more: bool) -> Change:
    plan = f"Combine each pair among the {count} most informative categories."
    has_pairs = data.categories + data.id_like + data.times * 2 > 1
    return Change("pairs of codes", plan, {"PAIRS": count, **more}, slowdown=slowdown, when=has_pairs)


def another_seed() -> Change:
    plan = "Train again with another seed, which also draws other generated features. The blend can average them."
    return Change("another seed", plan, {"SEED": 1}, longer=True, repeats=True)


def feature_count(data: Profile, most: int) -> int:
    """Return how many generated features the table's size allows, up to `most`."""
    return max(most // 10, min(most, most * 20_000 // (data.rows * data.outputs)))


def formulas(data: Profile, most: int, slowdown: float, **params: float) -> Change:
    plan, count = "Add sums, differences, products and ratios of the numbers.", feature_count(data, most)
    return Change("generated features", plan, {"FORMULAS": count}, {**params}, slowdown=slowdown, when=data.numbers > 1)


def crosses(data: Profile, **more: bool) -> Change:
    plan = "Make new categories of two or three columns, with numbers rounded, and encode them by their mean target."
    count = max(8, feature_count(data, 40) // min(data.outputs, 3))
    slowdown = 1.2 + 30 / (data.columns + 30)
    return Change("crosses", plan, {"CROSSES": count, **more}, slowdown=slowdown, when=data.columns > 1)


def wider_features(data: Profile) -> list[Change]:
    """Return a change for the first further set of side tables' features, and one for all of them."""
    plans = {
        "windows": "Add more windows of the side tables, with their trends, spreads and extremes.",
        "categories": "Add each common category's share of the side rows, and its recent count.",
    }
    sets = list(data.feature_sets)
    return [
        Change(
            "side features by " + " and ".join(sets[: count + 1]),
            " ".join(plans[name] for name in sets[: count + 1]),
            {"WIDER": list(sets[: count + 1])},
            slowdown=1 + sum(data.feature_sets[name] for name in sets[: count + 1]) / (data.columns + 20),
        )
        for count in range(len(sets))
    ]


def dense_changes(data: Profile) -> list[Change]:
    """Return the improvements of a recipe that uses `make_dense_features`."""
    ids = "Also treat whole numbers that repeat as categories."
    ranks = "Scale numbers by their ranks, so that long tails don't swamp the rest."
    whiten = "Decorrelate the numbers, because columns that move together hide their differences."
    return [
        *wider_features(data),
        Change("whole numbers as codes", ids, {"IDS": True}, slowdown=1.2, when=data.id_like > 0),
        log_target(data),
        Change("rank scaling", ranks, {"SCALING": "ranks"}, when=data.numbers > 1),
        Change("whitening", whiten, {"WHITEN": True}, when=data.numbers > 15),
        ratios(data),
    ]


def table_remedies() -> list[Remedy]:
    half = "Train on half of the rows, to need less memory and time."
    tenth = "Half was still too much, so train on a tenth of the rows."
    plain = "Turn every column into bounded numbers with none missing, which any model accepts."
    from_the_data = "^(?!ImportError|ModuleNotFoundError|OSError)"
    return [
        Remedy("half the rows", half, {"ROW_SHARE": 0.5}, kinds=("memory", "timeout", "crash")),
        Remedy("a tenth of the rows", tenth, {"ROW_SHARE": 0.1}, kinds=("memory", "timeout")),
        Remedy("safer encoding", plain, {"PLAIN": True}, kinds=("error", "invalid", "crash"), match=from_the_data),
    ]


def depth_changes(data: Profile) -> list[Change]:
    """Return the improvements of boosted trees that grow level by level."""
    return [
        *wider_features(data),
        whole_numbers(data, slowdown=1.6),
        ratios(data),
        Change("shallow trees", "Use few levels, in case the signal is nearly additive.", params={"depth": 3}),
        Change("deep trees", "Use more levels, to catch deeper interactions.", params={"depth": 9}, slowdown=3),
        log_target(data),
        another_seed(),
    ]


def depth_remedies() -> list[Remedy]:
    """Return the remedies of boosted trees that grow level by level, on a GPU or not."""
    fewer, on_cpu = "Take fewer and larger steps, to finish in time.", "The GPU could not do it, so use the CPU."
    from_the_gpu = "(?i)gpu|cuda|signal"
    return [
        Remedy("fewer rounds", fewer, {"ROUNDS": 150}, params={"learning_rate": 0.2}, kinds=("timeout",)),
        Remedy("on the CPU", on_cpu, {"GPU": False}, kinds=("memory", "error", "crash"), match=from_the_gpu),
        Remedy("less memory", "Use coarse bins and small trees.", {"BINS": 16}, params={"depth": 4}, kinds=("memory",)),
        *table_remedies(),
    ]


def batch_remedies(batch: int) -> list[Remedy]:
    half = "Memory ran out, so take half as many rows at a time."
    eighth = "Half was still too much, so take an eighth as many rows at a time."
    return [
        Remedy("half the batch", half, {"BATCH": batch // 2}, kinds=("memory",)),
        Remedy("an eighth of the batch", eighth, {"BATCH": batch // 8}, kinds=("memory",)),
    ]


def gpus_for_a_fold(data: Profile, seconds: float) -> int:
    """Share the GPUs among the folds, if training on one would take long enough to be worth it."""
    return min(max(1, data.gpus // data.folds), 8) if seconds > 120 else 1


def longer_training(epochs: int, time_share: float = 0.6) -> Change:
    plan = "Train for twice as many epochs."
    return Change("longer training", plan, {"EPOCHS": epochs * 2, "TIME_SHARE": time_share}, slowdown=2, longer=True)


def training_seconds(data: Profile, epoch: float, epochs: int, fewest: float) -> float:
    """Estimate a fold's time from one epoch's. Training is cut to fit the run, but not below `fewest` epochs."""
    allowed = 0.3 * data.seconds / data.folds if data.seconds else epoch * epochs
    return (8 if data.gpus else 3) + max(min(epoch * epochs, allowed), epoch * fewest)


def head_seconds(data: Profile) -> float:
    """Estimate the time of `fit_head` for a fold."""
    return 0.2 + data.rows * min(data.rows, 1500) * 6 / 1e7


def head_changes(data: Profile) -> list[Change]:
    if data.problem == "text":
        return []
    narrower, more = "Judge each row by its closest neighbours.", "Compare each row with more of the others."
    return [
        Change("narrower kernel", narrower, {"KERNEL": True}, params={"narrowness": 1.5}),
        Change("linear head", "Fit a linear model in place of a kernel.", {"KERNEL": False}, slowdown=0.5),
        Change("more landmarks", more, {"KERNEL": True, "MOST_LANDMARKS": 4000}, slowdown=6, when=data.rows > 2000),
    ]


def head_remedy(data: Profile) -> Remedy:
    plan = "Fit a linear model to the vectors, which needs less memory and time."
    return Remedy("no kernel", plan, {"KERNEL": False}, kinds=("memory", "timeout"), when=data.problem != "text")


def other_sides(data: Profile, side: int) -> list[Change]:
    """Return the changes of scale, for a recipe that reads each pixel of an image that is `side` long."""
    wider = "Shrink the images, to see further around each pixel."
    return [
        Change(
            "finer detail", "Look at more of the pixels.", {"SIDE": side * 2}, slowdown=3, when=data.image_side > side
        ),
        Change("wider view", wider, {"SIDE": side // 2}, when=data.image_side > side // 2),
    ]


def smaller_images() -> Remedy:
    return Remedy("smaller images", "Shrink the images.", {"SIDE": 32, "MOST_IMAGES": 300}, kinds=("timeout", "memory"))
