"""Random terms: how bars, series and fields are written, and what each needs from the rows."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from limen._numerics.arrays import Floats, Ints
from limen.data.columns import Use
from limen.data.dates import refuse_packed_dates
from limen.data.labels import Labels, Levels, match, number_distinct, require_unlike, texts
from limen.data.sample import UNKNOWN_GROUP, RandomTerm
from limen.errors import DataError, suggestion
from limen.formula.evaluate import Evaluator, columns_used, plain_name
from limen.formula.factors import FACTORS, CodedFactor
from limen.formula.matrix import Interaction, expand, identity, model_matrix, summands, terms_of
from limen.formula.structures import positions
from limen.formula.syntax import Node
from limen.liability.rectangles import MAX_DIMENSION
from limen.terms import KINDS, make_terms
from limen.terms.base import Role

_BARS = "grouped"  # the kind that a bar stands for; every other is written as a call
_CORRELATED = {"us": True, "diag": False}  # glmmTMB's names for one bar and two
# The nearest thing to each of glmmTMB's other covariance structures.
_INSTEAD = {
    "exp": "exponential(x, y | g), with the coordinates as numbers",
    "ou": "exponential(t | g), with the time as a number",
    "mat": "matern(x, y | g), with the coordinates as numbers",
    "gau": "matern(x, y, nu=2.5 | g), the smoothest field",
    "homdiag": "(1 | g:f)",
    "homcs": "(1 | g/f)",
    **dict.fromkeys(("cs", "rr"), "us(0 + f | g), or (1 | g/f) for one variance and correlation"),
    **dict.fromkeys(("toep", "homtoep", "hetar1"), "ar1(t | g) or us(0 + f | g)"),
}
# The calls in which a bar between two columns can only be a logical or.
_TAKE_CONDITIONS = ("I", "{", "ifelse", "where", "as.numeric", *FACTORS)


@dataclass(frozen=True)
class RandomPart:
    """A random term as written. The names of its effects wait for the data."""

    term: RandomTerm
    node: Node
    values: tuple[Interaction, ...]  # the effects; or the time, or each coordinate, alone
    group: Interaction  # each a column, or a column inside C()
    by_level: bool = False  # glmmTMB's ar1(t + 0 | g), in which a lag is a step between levels

    @property
    def role(self) -> Role:
        """The part that the columns in `values` play."""
        return KINDS[self.term.kind].role_in(self.term)

    @property
    def use(self) -> Use:
        """How those columns are read."""
        if self.role == "node":
            return "label"
        return "number" if self.role in ("time", "coordinate") and not self.by_level else "any"

    def matrix(self, evaluator: Evaluator) -> tuple[Floats, tuple[str, ...]]:
        """The effects' covariates, the time or the coordinates, and their names."""
        if self.role == "slope":
            return model_matrix(self.values, evaluator)
        if self.role == "node":
            node, structure = self.values[0][0], evaluator.learned.structures.get(self.term.label)
            return positions(node, structure, evaluator), (node.value,)
        if self.role in ("slot", "member"):
            return self._slots(evaluator)
        values = np.empty((evaluator.n_rows, len(self.values)), order="F")
        for column, (axis,) in zip(values.T, self.values, strict=True):
            column[:] = _steps(axis, evaluator) if self.by_level else evaluator.numbers(axis)
            if evaluator.training and axis.kind == "column":
                refuse_packed_dates(axis.name, column)
        names = tuple(axis.name for (axis,) in self.values)
        if self.term.option("lonlat"):
            _require_degrees(values, names, evaluator)
        return values, names

    def _slots(self, evaluator: Evaluator) -> tuple[Floats, tuple[str, ...]]:
        """Each row's slot as a number. Members may be people, so their labels are not learnt."""
        (node,), learned = self.values[0], evaluator.learned.levels
        labels, names = evaluator.labels(node), [node.name]
        if self.role == "member":
            numbers = pd.util.hash_array(np.array(texts(labels.levels), dtype=object)) >> 11
        else:
            if evaluator.training and not 1 < len(labels.levels) <= MAX_DIMENSION:
                raise node.error(
                    f"Free correlations take 2 to {MAX_DIMENSION} levels, and {node.name} has "
                    f'{len(labels.levels):,}. Give errors() the structure "exchangeable" or "ar1".'
                )
            known = learned.setdefault(self.term.label, labels.levels)
            numbers, names = match(labels.levels, known), [*names, *texts(known)]
        found = np.append(numbers.astype(np.int64), -1)[labels.codes]
        return np.where(found < 0, np.nan, found)[:, None], tuple(names)

    @property
    def places(self) -> list[str]:
        """The columns that say where a row is in this term: its group, time or coordinates."""
        axes = [] if self.role == "slope" else [node for own in self.values for node in own]
        used = [column.value for node in axes for column, _ in columns_used(node, "number")]
        return [*self.term.group, *used]


def random_calls() -> tuple[str, ...]:
    """The functions that make random terms."""
    return *(kind for kind in KINDS if kind != _BARS), *_CORRELATED


def is_random(node: Node) -> bool:
    return (node.kind == "bracket" and node.bare.joins("|", "||")) or node.bare.calls(
        *random_calls()
    )


def refuse_stray_bars(node: Node, within: str | None = None) -> None:
    """Refuse a bar that looks like a random term's but would be computed as a logical or."""
    if node.kind == "call" or node.value == "{":
        within = None if node.calls(*random_calls()) else plain_name(node)
    if within and node.joins("|", "||") and not all(arg.is_condition for arg in node.args):
        if within in _INSTEAD:
            raise node.error(f"glmmTMB's {within}() is not available. Write {_INSTEAD[within]}.")
        plain = all(arg.is_condition or arg.bare.kind in ("column", "call") for arg in node.args)
        if not (plain and within in _TAKE_CONDITIONS):
            raise node.error(
                f"Inside {within}() a bar is not a random term, which is written (1 | g) or with "
                f"one of {', '.join(random_calls())}. For a logical or, write I(a > 0 | b > 0)."
            )
    for arg in node.args:
        refuse_stray_bars(arg, within)


def random_parts(node: Node) -> list[RandomPart]:
    """The random terms that one summand stands for."""
    bar = node.bare
    if bar.calls(*KINDS):
        return [_process(bar)]
    correlated = bar.joins("|")
    if bar.kind == "call":
        if len(bar.args) != 1 or not bar.args[0].bare.joins("|"):
            raise bar.error(f"Write {bar.value}(1 + x | g).")
        bar, correlated = bar.args[0].bare, _CORRELATED[bar.value]
    if len(bar.args) > 2:
        raise bar.error("A random term has one bar. Nest groups with (1 | a/b).")
    effects = expand(summands(bar.args[0].bare))
    if not effects:
        raise bar.args[0].error("This random term has no effects. For an intercept, write 1.")
    parts = []
    for group in _groups(bar.args[1]):
        names = tuple(group_column(factor).value for factor in group)
        term = RandomTerm(_BARS, ":".join(names), node.written, names, (), correlated)
        parts.append(RandomPart(term, node, effects, group))
    return parts


def group_column(factor: Node) -> Node:
    """The column that a grouping factor names."""
    node = factor.args[0] if factor.calls(*FACTORS) and len(factor.args) == 1 else factor
    if node.kind != "column":
        raise factor.error("Groups are named by columns, as in g, a:b or a/b.")
    return node


def refuse_repeats(parts: list[RandomPart]) -> None:
    """Refuse two terms that would have the same covariance, whatever the data."""
    seen = set()
    for part in [part for part in parts if KINDS[part.term.kind].is_error][1:]:
        raise part.node.error("The errors have one correlation structure. Give one errors() term.")
    for part in parts:
        term = part.term
        effects = [identity(effect) for effect in part.values]
        grouped = part.role == "slope"
        for effect in effects if grouped else [frozenset().union(*effects)]:
            form = (
                None
                if grouped
                else make_terms([replace(term, effects=("",) * len(effects))])[0].form
            )
            key = (form, frozenset(term.group), effect)
            if key in seen:
                what = f"The random effect {':'.join(effect) or 'Intercept'} of " if grouped else ""
                hint = " A slope alone is written (0 + x | g)." if not effect else ""
                raise part.node.error(f"{what}{term.label} is given twice.{hint}")
            seen.add(key)


def _groups(node: Node) -> list[Interaction]:
    if any(piece.joins("+", "-") or piece.kind == "sign" for piece in node.walk()):
        raise node.error("Give each grouping its own term, as in (1 | a) + (1 | b).")
    groups = terms_of(node)
    if () in groups:
        raise node.error("Groups are named by columns, as in g, a:b or a/b.")
    return [
        tuple(each for f in group for each in (f.positional if f.calls("interaction") else [f]))
        for group in groups
    ]


def _process(call: Node) -> RandomPart:
    kind, syntax = call.value, KINDS[call.value].syntax
    args, after_bar = _split_at_bar(call)
    groups = _groups(after_bar) if after_bar else [()]
    if len(groups) > 1:
        raise call.error(f"{kind}() takes one grouping. For b within a, write a:b.")
    written = [arg for arg in args if arg.kind != "keyword"]
    if syntax.options and written[1:] and written[-1].kind == "constant":  # the first option
        bare = written.pop()
        args.append(replace(bare, kind="keyword", value=syntax.options[0][0], args=(bare,)))
    if syntax.role == "node" and (after_bar or [arg.kind for arg in written] != ["column"]):
        raise call.error(f"{kind}() takes one column of labels and no bar, as in {kind}(id).")
    by_level = syntax.role == "time" and any(len(summands(arg)) > 1 for arg in written)
    axes = [_axis(arg, by_level, syntax.role == "slot") for arg in written]
    allowed = dict(syntax.options)
    settings = {name: values[0] for name, values in allowed.items()}
    options = [arg for arg in args if arg.kind == "keyword"]
    times = [_axis(o.args[0], False, False) for o in options if syntax.timed and o.value == "time"]
    for option in (o for o in options if not (times and o.value == "time")):
        if (name := option.value) not in allowed:
            hint = suggestion(name, [*allowed, *["time"] * syntax.timed]) if allowed else ""
            raise option.error(f"{kind}() has no option {name!r}. {hint}")
        value = settings[name] = option.args[0].literal()
        if not any(
            value == o and (type(value) is bool) == (type(o) is bool) for o in allowed[name]
        ):
            *others, last = sorted(allowed[name])
            raise option.error(
                f"{name} must be {', '.join(map(str, others))} or {last}, not {value!r}."
            )
    if syntax.role == "time" and len(axes) != 1:
        raise call.error(f"{kind}() takes one time column, as in {kind}(t | g) or {kind}(t).")
    if syntax.role == "slot" and (len(axes) != 1 or axes[0].kind == "constant"):
        raise call.error(
            f"{kind}() takes one column that tells a unit's rows apart: {kind}(t | g)."
        )
    if not 1 <= len(axes) <= 3:
        raise call.error(f"{kind}() takes one to three coordinates, as in {kind}(x, y).")
    if settings.get("lonlat") and len(axes) != 2:
        raise call.error("lonlat=True takes two coordinates: longitude, then latitude.")
    if times:
        if times[1:] or not any(columns_used(times[0], "number")):
            raise call.error(f"time= takes one column, as in {kind}(x, y, time=year).")
        if len(axes) > 2:
            raise call.error(f"With time=, {kind}() takes one or two coordinates.")
        axes, settings["time"] = axes + times, True
    if len({axis.text for axis in axes}) < len(axes):
        raise call.error("A coordinate is given twice.")
    names = tuple(group_column(factor).value for factor in groups[0])
    term = RandomTerm(kind, call.text, call.written, names, options=tuple(settings.items()))
    return RandomPart(term, call, tuple((axis,) for axis in axes), groups[0], by_level)


def _split_at_bar(call: Node) -> tuple[list[Node], Node | None]:
    """The arguments without `| g`, which may follow a coordinate or an option."""
    args, group = [], None
    for arg in call.args:
        value = arg.args[0] if arg.kind == "keyword" else arg
        if value.joins("|", "||"):
            if group or value.value != ("|",):
                raise value.error(f"{call.value}() takes one single bar.")
            value, group = value.args
        args.append(replace(arg, args=(value,)) if arg.kind == "keyword" else value)
    return args, group


def _axis(node: Node, by_level: bool, labels: bool) -> Node:
    pieces = [(added, n) for added, n in summands(node) if n.text != "0"]
    if by_level and pieces[1:] and (pieces[-1][0], pieces[-1][1].text) == (False, "1"):
        pieces.pop()  # t - 1 is t + 0
    if len(pieces) != 1 or not pieces[0][0]:
        raise node.error("Separate coordinates with commas, and put a calculation inside I().")
    axis = pieces[0][1]
    if axis.calls(*FACTORS) and labels:
        return group_column(axis)
    if axis.calls(*FACTORS) and not by_level:
        raise axis.error("Give the time or coordinate as numbers or dates, not as a factor.")
    return axis


def _steps(axis: Node, evaluator: Evaluator) -> Floats:
    """A factor's levels as steps. Numbers must be steps already, or two readings would differ."""
    factor = evaluator.predictor(axis)
    if isinstance(factor, CodedFactor):
        return factor.ranks()
    times = evaluator.numbers(axis)
    if evaluator.training and not np.allclose(np.diff(np.unique(times)), 1):
        raise axis.error(
            f"The values of {axis.name} are not one apart, so the lag is in doubt. For the time "
            f"between them, write ar1({axis.text} | g). For one step from each to the next, as in "
            f"glmmTMB, write ar1(factor({axis.text}) + 0 | g)."
        )
    return times


def _require_degrees(values: Floats, names: tuple[str, ...], evaluator: Evaluator) -> None:
    for j, (what, low, high) in enumerate([("longitude", -180, 360), ("latitude", -90, 90)]):
        outside = (values[:, j] < low) | (values[:, j] > high)
        if outside.any():
            row = outside.argmax()
            raise DataError(
                f"{names[j]!r} is {values[row, j]:g} in row {evaluator.row(row)}, but a {what} "
                f"lies between {low} and {high}. lonlat=True takes longitude, then latitude, in "
                "degrees."
            )


@dataclass(frozen=True)
class Groups:
    """The training groups of one term."""

    levels: tuple[Levels, ...]  # of each grouping column
    members: Ints | None = None  # (columns, groups) positions in `levels`, if several columns
    unlabelled: int = 0  # how many there were, if their labels were not kept

    def __len__(self) -> int:
        if self.unlabelled:
            return self.unlabelled
        if self.members is not None:
            return self.members.shape[1]
        return len(self.levels[0]) if self.levels else 1

    def labels(self) -> tuple[str, ...]:
        if self.members is None:
            return tuple(texts(self.levels[0])) if self.levels else ("",) * len(self)
        columns = [texts(v[codes]) for v, codes in zip(self.levels, self.members, strict=True)]
        return tuple(map(":".join, zip(*columns, strict=True)))

    def find(self, group: Interaction, evaluator: Evaluator) -> Ints:
        """Codes for new rows: training groups keep theirs, and each unseen one gets the next."""
        codes = []
        for node, known in zip(group, self.levels, strict=True):
            column = group_column(node)
            labels = evaluator.labels(column)
            position = match(labels.levels, known)
            declared = labels.declared or node.kind == "call"
            require_unlike(column.value, labels.levels[position < 0], known, declared=declared)
            codes.append(labels.recoded(_number_unseen(position, len(known) or len(self))))
        if self.members is None:
            return codes[0]
        complete = np.min(codes, axis=0) >= 0
        joint = _combine(
            [np.append(old, new[complete]) for old, new in zip(self.members, codes, strict=True)]
        )
        position = np.full(len(joint.levels), -1)
        labelled = self.members.shape[1]
        position[joint.codes[:labelled]] = np.arange(labelled)
        found = np.full(len(complete), UNKNOWN_GROUP)
        found[complete] = _number_unseen(position, len(self))[joint.codes[labelled:]]
        return found


def learn_groups(columns: list[Labels]) -> tuple[Groups, Ints]:
    """The groups that occur in complete columns without unused levels, and each row's code."""
    levels = tuple(labels.levels for labels in columns)
    if len(columns) == 1:
        return Groups(levels), columns[0].codes
    joint = _combine([labels.codes for labels in columns])
    members = np.empty((len(columns), len(joint.levels)), dtype=np.int64)
    for member, labels in zip(members, columns, strict=True):
        member[joint.codes] = labels.codes
    return Groups(levels, members), joint.codes


def _combine(columns: list[Ints]) -> Labels:
    joint = Labels(columns[0], np.empty(0))
    for codes in columns[1:]:  # renumbering at each step keeps the keys from overflowing
        joint = number_distinct(joint.codes * (codes.max(initial=0) + 1) + codes)
    return joint


def _number_unseen(positions: Ints, n_known: int) -> Ints:
    unseen = positions < 0
    return np.where(unseen, n_known + np.cumsum(unseen) - 1, positions)
