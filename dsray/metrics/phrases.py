"""Finds the names of metrics in a sentence, with their parameters."""

import re
from collections.abc import Callable
from typing import NamedTuple


class Mention(NamedTuple):
    metric: str | None  # as `find_metric` takes it, or None for one that dsray lacks
    phrase: str
    start: int
    end: int

    @property
    def is_everyday_word(self) -> bool:
        return bool(re.fullmatch(rf"accuracy|precision|recall|sensitivity|gini|{_SHARE_CORRECT}", self.phrase, re.I))


_NUMBER_WORDS = {"one": "1", "two": "2", "three": "3", "four": "4", "five": "5", "ten": "10"}
_COUNT = rf"(?P<count>[1-9]\d{{0,3}}|{'|'.join(_NUMBER_WORDS)}|[kn])\b"
_SQUARED = r"root(?: of the)?.mean.squared?."
_SHARE_CORRECT = r"(?:share|percent\w*|fraction|proportion) of [^.]{0,60}?(?:correct\w*|\bright\b)"
_AVERAGE = r"(macro|micro|weighted|samples)"
_IOU = r"(?:intersection.over.union(?: \(iou\))?|iou\b)"
_UNKNOWN = (
    r"dcg\b|jaccard|hausdorff|surface.dice|bleu\b|rouge\b|mrr\b|reciprocal rank|crps\b|perplexity"
    r"|ranked probability|log.likelihood|concordance correlation|hamming|haversine|(?:word|character) error rate|wer\b"
    r"|label.ranking average precision|global average precision|specificity|huber|deviance"
    r"|(?<!average )(?:precision|recall|hit.rate) ?(?:@|at) ?(?:\d+|k\b)|cosine similarity|mean.squared?.log\w*.error"
    r"|max(?:imum)?.(?:absolute.)?error"
    r"|(?:new|newly developed|custom|novel|bespoke) (?:\w+ )?metric\b"
)
# Words that turn a known metric into another one.
_VARIANT = re.compile(
    r"\b(weighted|balanced|partial|probabilistic|modified|custom|normali[sz]ed|scaled|relative|adjusted|hierarchical"
    r"|stratified|asymmetric|symmetric|median|log of the|logarithm of the|geometric mean of(?: the)?)"
    r"[- ](?:(?:multi.?\w+|mean|average|binary|roc|version of(?: the)?|class\w*|categori\w+)[- ]){0,3}$",
    re.IGNORECASE,
)


def _counted(name: str) -> Callable[[re.Match[str], str], str | None]:
    def named(match: re.Match[str], text: str) -> str | None:
        count = _NUMBER_WORDS.get(match["count"].lower(), match["count"])
        if not count.isdigit():
            given = re.search(rf"\b{count} ?(?:=|is) ?([1-9]\d{{0,3}})\b", text, re.IGNORECASE)
            return name.format(given[1]) if given else None
        return name.format(count)

    return named


def _averaged(name: str, match: re.Match[str]) -> str:
    """Add the kind of average that the sentence names, as in `macro F1` or `F1, micro-averaged`."""
    near = match.string[max(0, match.start() - 40) : match.end() + 40].lower()
    kinds = re.findall(rf"(?<!un){_AVERAGE}(?=[- ]?(?:averag|mean|f|precision|recall)|\W*$|\W*[,)])", near)
    kinds += (
        ["macro"] if re.search(r"unweighted (mean|average)|averaged? (over|across) (all |the )*classes", near) else []
    )
    by_row = r"(?:over|across|for each|per) (?:all |the )*(?:row|sample|example|instance)s?\b"
    kinds += ["samples"] if re.search(r"\bmean ?f", near) and re.search(by_row, near) else []
    return f"{kinds[0]}_{name}" if kinds else f"mean_{name}" if re.search(r"\bmean ?f", near) else name


def _f_score(match: re.Match[str], text: str) -> str | None:
    stated = re.search(r"(?:beta|β)\W{0,3}(?:=|of|is|set to|value of|equal to)?\W{0,3}(\d+(?:\.\d+)?)", text, re.I)
    beta = match["beta"] or (stated and stated[1]) or (None if re.search("beta|β", match[0], re.I) else "1")
    return _averaged(f"f{float(beta):g}", match) if beta else None


def _pinball(match: re.Match[str], text: str) -> str | None:
    shares = re.findall(r"(?<![\d.])(0?\.\d{1,4})(?!\d)", match.string)
    shares += re.findall(
        r"(?:quantile|tau|τ|alpha|\u03b1|\bq)\W{0,2}(?:=|of|is|level)?\W{0,3}(0?\.\d{1,4})", text, re.I
    )
    percents = re.findall(r"\b(\d\d?(?:\.\d)?)(?:th|st|nd|rd| ?%)[- ](?:percentile|quantile)", text, re.I)
    levels = {*map(float, shares), *(round(float(percent) / 100, 4) for percent in percents)}
    return f"pinball@{levels.pop():g}" if len(levels) == 1 else None


def _scaled_error(match: re.Match[str], text: str) -> str:
    names = r"season\w*(?: period| length| lag)?|period|\blag|\bm(?= ?=| is| of)"  # but not the M of `M5`
    lag = re.search(rf"(?:{names})\W{{0,2}}(?:=|of|is)?\W{{0,2}}([1-9]\d{{0,3}})\b", text, re.I)
    name = "rmsse" if re.search("rms|root", match[0], re.I) else "mase"
    return f"{name}@{lag[1]}" if lag else name


def _ndcg(match: re.Match[str], text: str) -> str:
    top = re.search(r"(?:dcg|gain)\)? ?(?:@|at(?: rank)?) ?(?:[kn]\b.*?\b[kn] ?(?:=|is) ?)?([1-9]\d{0,3})", text, re.I)
    name = "linear_ndcg" if re.search(r"ndcg_score|linear gain", text, re.I) else "ndcg"
    return f"{name}@{top[1]}" if top else name


def _region_precision(match: re.Match[str], text: str) -> str | None:
    """Tell apart the metrics that go by the name of an average precision at some IoU."""
    if re.search(r"\bcoco\b|\.50? ?: ?(0?\.05 ?: ?)?0?\.95", text, re.I):
        overlap = re.search(r"(?:@|iou ?(?:=|of)) ?(0?\.\d\d?)(?![\d ]*(:|to\b|-))", match.string, re.I)
        return f"box_map@{overlap[1]}" if overlap else "box_map"
    if re.search(r"thresholds", match.string, re.I):
        return "iou_precision" if re.search(r"0?\.5 to 0?\.95", text) else None
    overlap = re.search(r"(?<![\d.])0?\.\d\d?(?!\d)", match.string)
    return overlap and f"{'voc' if re.search(r'(?i)pascal|voc', text) else 'box'}_map@{overlap[0]}"


def _kappa(match: re.Match[str], text: str) -> str | None:
    if re.search(r"quadratic", text, re.IGNORECASE):
        return "qwk"
    if re.search(r"linear(ly)?[- ]weight", text, re.IGNORECASE):
        return "linear_kappa"
    return None if "weighted" in match[0].lower() and "unweighted" not in match[0].lower() else "kappa"


def _rmse(match: re.Match[str], text: str) -> str:
    of_logarithms = r"[^.]{0,120}?\b(?:between|of|on) (?:the )?(?:natural )?(?:logarithms?|logs?|log1p|log-\w+)\b"
    return "rmsle" if re.match(of_logarithms, match.string[match.end() :], re.IGNORECASE) else "rmse"


# Where two overlap, the earlier entry wins.
_PHRASES: tuple[tuple[str, str | Callable[[re.Match[str], str], str | None] | None], ...] = (
    (rf"(?:mc)?rmsle\b|{_SQUARED}log\w*.error", "rmsle"),
    (r"w(?:eighted.)?rmsse\b|weighted.root.mean.squared?.scaled.error", None),
    (r"rmsse\b|root.mean.squared?.scaled.error", _scaled_error),
    (r"lwlrap\b|label.weighted.label.ranking.average.precision", "lwlrap"),
    (r"word.(?:level.)?jaccard", "word_jaccard"),
    (r"(?:word|token).(?:level|overlap).f.?1", "word_f1"),
    (rf"(?:(?:mean )?average precision|map\b)[^.]{{0,60}}{_IOU}|map ?@ ?\[?0?\.\d", _region_precision),
    (_UNKNOWN, None),
    (r"ndcg|normali[sz]ed discounted cumulative gain", _ndcg),
    (r"concordance(?: index)?|c.index", "concordance"),
    (r"global dice", "global_dice"),
    (r"dice\b", "dice"),
    (_IOU, "iou"),
    (rf"rmspe\b|{_SQUARED}percent\w*.error", "rmspe"),
    (rf"wrmse\b|weighted (?:rmse\b|{_SQUARED}error)", "weighted_rmse"),
    (rf"(?:mc)?rmse\b|mse\b|{_SQUARED}(?:error|deviation)|mean.squared?.error", _rmse),
    (r"wm?ape\b|weighted.(?:mape|(?:mean.)?absolute.percent\w*(?:.error)?)", "wape"),
    (r"smape\b|symmetric.(?:mape|mean.absolute.percent\w*(?:.error)?)", "smape"),
    (r"mape\b|mean.absolute.percent\w*(?:.error)?", "mape"),
    (r"mase\b|mean.absolute.scaled.error", _scaled_error),
    (r"m(?:ed|d)ae\b|median.absolute.error", "median_ae"),
    (r"wmae\b|weighted.(?:mae\b|mean.absolute.error)", "weighted_mae"),
    (r"mae\b|(?:mean|average).absolute.(?:error|difference)", "mae"),
    (r"pinball(?: loss)?|quantile.(?:loss|score)", _pinball),
    (rf"(?:map|mean average precision)(?: \(map\))? ?(?:@|at) ?{_COUNT}", _counted("map@{}")),
    (rf"top.?{_COUNT}.(?:\w+ )?(?:accuracy|error)", _counted("top_{}_accuracy")),
    (rf"accuracy ?(?:@|at top|in the top) ?{_COUNT}", _counted("top_{}_accuracy")),
    (r"area under the precision.recall(?: curve)?|pr.auc\b|auc.?pr\b|auprc\b|average precision", "average_precision"),
    (r"balanced accuracy", "balanced_accuracy"),
    (r"r.?(?:2|²|squared)\b|coefficient of determination", "r2"),
    (r"matthews\S* correlation|mcc\b", "mcc"),
    (r"levenshtein|edit.distance", "edit_distance"),
    (r"exact.match", "exact_match"),
    (r"(?:normali[sz]ed )?gini(?: coefficient| index)?", "gini"),
    (r"spearman", "spearman"),
    (r"pearson", "pearson"),
    (r"kendall", "kendall"),
    (r"kullback.leibler|kullback.liebler|kl.divergence", "kl"),
    (r"brier", "brier"),
    (r"area.under.(?:the.)?(?:roc|receiver|curve)|aucs?\b|auroc\b", "auc"),
    (r"log(?:arithmic|istic)?.?loss|cross.entropy", "logloss"),
    (r"qwk\b", "qwk"),
    (r"(?:(?:quadratic|linear)\w*.)?(?:(?:un)?weighted.)?(?:cohen\S*.)?kappa", _kappa),
    (r"(?:mean)?f[-_ ]?(?:(?P<beta>0?\.\d+|\d(?:\.\d+)?)\b(?!%)|beta\b|β|score|measure)", _f_score),
    (r"precision\b", lambda match, text: _averaged("precision", match)),
    (r"recall\b(?! that)|sensitivity\b", lambda match, text: _averaged("recall", match)),
    (rf"accuracy\b|(?:misclassification|classification error) rate|{_SHARE_CORRECT}", "accuracy"),
)


def find_mentions(sentence: str, surroundings: str) -> list[Mention]:
    """Return the sentence's metrics in order. A parameter, such as a quantile, may stand in its `surroundings`."""
    found: list[Mention] = []
    for pattern, name in _PHRASES:
        for match in re.finditer(rf"\b(?:{pattern})", sentence, re.IGNORECASE):
            start, end = match.span()
            if any(start < other.end and other.start < end for other in found):
                continue
            metric = name(match, surroundings) if callable(name) else name
            if (variant := _VARIANT.search(sentence[max(0, start - 70) : start])) and not (metric or "").startswith(
                variant[1].lower()
            ):
                metric, start = None, start - len(variant[0])
            found.append(Mention(metric, sentence[start:end], start, end))
    return sorted(found, key=lambda mention: mention.start)
