"""Whether whole numbers name things or measure them."""

import re

import numpy as np

from ctrflow.onboarding.column import Column, Role
from ctrflow.transform.texts import Array

ID_NAME = (
    r"(id|ids|uid|uuid|guid|key|code|hash|idx|no|sku|asin|type|"
    r"(?!(\w*(paid|valid)|(max|min)?bid|android|grid|kid)\b)\w+id)( \d+)?$"
)
AMOUNT_NAME = (
    r"(?!account)\w*(counts?|cnt)|"
    r"num|nums|nb|n|number of|total|sum|avg|mean|max|min|qty|quantity|amount|amt|"
    r"\w*price|cost|fee|bid|floor|spend|spent|budget|usd|cents|income|salary|balance|discount|"
    r"duration|length|len|width|height|distance|depth|weight|age|tenure|recency|frequency|freq|"
    r"score|rate|ratio|pct|percent|rating|stars|window|since|ago|elapsed|"
    r"ms|secs?|seconds|minutes|mins|hours|days|weeks|months|years|nights|times|"
    r"views|clicks|impressions|visits|orders|purchases|likes|fans|followers|friends|reviews|votes"
)
CODE_NAME = (
    r"user|item|ad|movie|video|product|customer|visitor|author|artist|seller|shop|store|merchant|"
    r"app|channel|tab|device|os|ip|browser|platform|model|make|brand|carrier|network|version|"
    r"cat|cate|category|genre|topic|tag|class|group|segment|cluster|bucket|kind|status|mode|"
    r"campaign|creative|advertiser|publisher|placement|slot|exchange|adexchange|site|domain|page|"
    r"source|scene|format|country|region|province|state|city|zip|zipcode|postcode|geo|market|"
    r"language|gender|sex|occupation|level|range|hour|weekday|dow|day|month|session|pos|position"
)
_CRITEO_COUNT, _CRITEO_CODE = r"^(i|int|integer feature|dense) \d+$", r"^(c|sparse) \d+$"
_MOST_WEIGHT = 200  # in rows, so that a few frequent values do not decide a fit alone
_SIGMAS = 4


def whole_number_role(column: Column, target: Array | None) -> Role:
    """`target` is each row's label or NaN. The clearest evidence comes first."""
    assert column.numbers is not None
    values, counts = np.unique(column.numbers[~np.isnan(column.numbers)], return_counts=True)
    if column.is_named(f"{ID_NAME}|{_CRITEO_CODE}"):
        return Role("categorical", "named like an id or a code")
    if values[-1] > 1e15 or any(re.match(r"0\d", text) for text in column.distinct):
        return Role("categorical", "its digits are a code's: very many, or with leading zeros")
    if column.is_named(f"({AMOUNT_NAME}) (level|range|group|bucket|class|band)"):
        return Role("categorical", "named like a range's code")
    if column.is_named(f"{AMOUNT_NAME}|{_CRITEO_COUNT}"):
        return Role("dense", "named like a count, a price or a measure")
    if len(values) <= 2:
        return Role("categorical", "a flag")
    if column.is_named(f"({CODE_NAME})( \\d+)?$|^(day|hour) of"):
        return Role("categorical", "named like a thing, which its numbers stand for")

    by_shape = _by_shape(values, counts)
    is_smooth = None if target is None else _follows_smoothly(column.numbers, target)
    if is_smooth:
        return Role("dense", "the label changes smoothly with it")
    # An item's price also tells which item it is, so each price may have a rate of its own.
    if is_smooth is False and not _is_scattered_amount(values, counts):
        return Role("categorical", "each number has its own effect on the label, as codes do")
    other = "categorical if they are ids" if by_shape.kind == "dense" else "dense if they measure"
    doubt = f"only the spread of its whole numbers says {by_shape.kind}. Move it to {other}"
    return Role(by_shape.kind, by_shape.reason, doubt=doubt)


def _by_shape(values: Array, counts: Array) -> Role:
    if (values < 0).sum() > 2 and values[0] > -1e6:
        return Role("dense", "it goes below zero, as codes do not")
    if _is_scattered_amount(values, counts):
        return Role("dense", "its numbers are round or thin out as they grow, as amounts do")
    values, counts = values[values >= 0], counts[values >= 0]  # -1 stands for unknown
    if len(values) <= 3 or _is_jagged(values, counts):
        return Role("categorical", "a few codes, or neighbours that differ widely in frequency")
    quarters = np.histogram(values, 4)[0]
    if values[-1] - values[0] > 100 * len(values) and quarters.min() > 0.4 * quarters.max():
        return Role("categorical", "its numbers are strewn evenly over a wide range, as hashes are")
    # The rows in each part of the range, without its outliers.
    top = values[np.searchsorted(np.cumsum(counts), 0.995 * counts.sum())] + 1
    edges = np.unique(np.linspace(values[0], top, 9).round())
    density = np.histogram(values, edges - 0.5, weights=counts)[0] / np.diff(edges)
    if len(density) > 1 and density[-1] > 0.4 * density.max():
        if 1 < values[0] < 40 and values[-1] < 120 and len(values) > 12:
            return Role("dense", "a range of small numbers, as ages are")
        return Role("categorical", "its numbers are evenly used, as a numbering's are")
    if np.median(np.diff(values)) > 1 and (density == 0).any() and len(values) < 50:
        return Role("categorical", "a few numbers far apart, as codes are")
    return Role("dense", "larger numbers grow steadily rarer, as counts do")


def _is_scattered_amount(values: Array, counts: Array) -> bool:
    """Prices and durations: round, or thinly spread with a long tail, perhaps beside many zeros."""
    is_mostly_zero = counts[values == 0].sum() > 0.5 * counts.sum()
    values, counts = values[values > 0], counts[values > 0]
    if len(values) < 8:
        return False
    if counts[(values % 5 == 0) | (values % 100 == 99)].sum() > 0.7 * counts.sum():
        return True
    low, middle, high = np.quantile(values, [0.002, 0.5, 0.998])
    lowest = values[: max(len(values) // 10, 8)]
    is_thin = np.diff(lowest).mean() > 1.5
    has_a_tail = len(values) > 30 and high - middle > 2 * (middle - low)
    return bool(is_thin and (is_mostly_zero or has_a_tail))


def _is_jagged(values: Array, counts: Array) -> bool:
    """Whether frequencies jump up and down from one number to the next, beyond chance."""
    places = (values - values[0])[values - values[0] < 100_000].astype(int)
    rows = np.bincount(places, counts[: len(places)])
    before, own, after = rows[:-2], rows[1:-1], rows[2:]
    is_telling = before + own + after >= 30
    bend = np.log(before + 1) + np.log(after + 1) - 2 * np.log(own + 1)
    chance = np.sqrt(1 / (before + 1) + 1 / (after + 1) + 4 / (own + 1))
    jumps = (abs(bend) > 0.7 + 2 * chance)[is_telling]
    return bool(jumps.sum() >= 2 and jumps.mean() > 0.25)


def _follows_smoothly(numbers: Array, target: Array) -> bool | None:
    """Whether a curve explains how the label differs between the numbers. None if nothing shows."""
    known = ~np.isnan(numbers + target)
    numbers, target = numbers[known], target[known]
    if len(target) < 100 or not target.std():
        return None
    scores = (target - target.mean()) / target.std()
    values, groups, counts = np.unique(numbers, return_inverse=True, return_counts=True)
    if len(values) < 4:
        return None
    means, weights = np.bincount(groups, scores) / counts, np.minimum(counts, _MOST_WEIGHT)
    ranks, roots = np.linspace(-1, 1, len(values)), np.sqrt(weights)
    terms = [ranks**power for power in range(min(len(values) // 5 + 2, 4))]
    terms += [np.log1p(np.arange(len(values)))] if len(values) > 8 else []
    basis = np.stack(terms, 1)
    curve = basis @ np.linalg.lstsq(basis * roots[:, None], means * roots, rcond=None)[0]
    explained = weights @ (curve - np.average(means, weights=weights)) ** 2

    # What the curve leaves, less what chance would, over the values that have enough rows.
    noise = (weights / counts)[is_common := counts >= 5]
    left = (weights * (means - curve) ** 2)[is_common].sum() - noise.sum()
    deviation = np.sqrt((noise**2 * (2 + np.mean(scores**4) / counts[is_common])).sum())
    if left > _SIGMAS * deviation and left > 0.4 * explained:
        return False
    return True if explained > 25 and left < 0.4 * explained else None
