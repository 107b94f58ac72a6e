"""Read the random terms of a formula: bars, series and fields."""

from __future__ import annotations

from dataclasses import dataclass, replace

from limen.data.sample import RandomTerm
from limen.errors import suggestion
from limen.formula.algebra import Term, expand, identity, summands, terms_of
from limen.formula.functions import FACTORS, columns_used, literal
from limen.formula.tree import Node

_OPTIONS = {"ar1": (), "exponential": ("lonlat",), "matern": ("nu", "lonlat")}


@dataclass(frozen=True)
class RandomPart:
    """A random term as written. The names of its effects wait for the data."""

    term: RandomTerm
    node: Node
    values: tuple[Term, ...]  # the effects; or the time, or each coordinate, alone
    group: Term  # each a column, or a column inside C()

    @property
    def places(self) -> list[str]:
        """The columns that say where a row is in this term: its group, time or coordinates."""
        axes = [] if self.term.kind == "grouped" else [node for own in self.values for node in own]
        used = [column.value for node in axes for column, _ in columns_used(node, "number")]
        return [*self.term.group, *used]


def is_random(node: Node) -> bool:
    return (node.kind == "bracket" and node.bare.joins("|", "||")) or node.bare.calls(*_OPTIONS)


def random_parts(node: Node) -> list[RandomPart]:
    """The random terms that one summand stands for."""
    if node.bare.kind == "call":
        return [_process(node.bare)]
    bar = node.bare
    if len(bar.args) > 2:
        raise bar.error("A random term has one bar. Nest groups with (1 | a/b).")
    effects = expand(summands(bar.args[0].bare))
    if not effects:
        raise bar.args[0].error("This random term has no effects. For an intercept, write 1.")
    parts = []
    for group in _groups(bar.args[1]):
        names = tuple(group_column(factor).value for factor in group)
        term = RandomTerm("grouped", ":".join(names), names, (), correlated=bar.value == ("|",))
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
    for part in parts:
        term = part.term
        effects = [identity(effect) for effect in part.values]
        grouped = term.kind == "grouped"
        for effect in effects if grouped else [frozenset().union(*effects)]:
            key = (grouped, term.nu, frozenset(term.group), effect)
            if key in seen:
                what = f"The random effect {':'.join(effect) or 'Intercept'} of " if grouped else ""
                hint = " A slope alone is written (0 + x | g)." if not effect else ""
                raise part.node.error(f"{what}{term.label} is given twice.{hint}")
            seen.add(key)


def _groups(node: Node) -> list[Term]:
    if any(piece.joins("+", "-") or piece.kind == "sign" for piece in node.walk()):
        raise node.error("Give each grouping its own term, as in (1 | a) + (1 | b).")
    groups = terms_of(node)
    if () in groups:
        raise node.error("Groups are named by columns, as in g, a:b or a/b.")
    return groups


def _process(call: Node) -> RandomPart:
    kind = call.value
    args, after_bar = _split_at_bar(call)
    groups = _groups(after_bar) if after_bar else [()]
    if len(groups) > 1:
        raise call.error(f"{kind}() takes one grouping. For b within a, write a:b.")
    axes = [_axis(arg) for arg in args if arg.kind != "keyword"]
    settings = {"nu": 1.5 if kind == "matern" else 0.5, "lonlat": False}
    for option in (arg for arg in args if arg.kind == "keyword"):
        if option.value not in _OPTIONS[kind]:
            hint = suggestion(option.value, _OPTIONS[kind]) if _OPTIONS[kind] else ""
            raise option.error(f"{kind}() has no option {option.value!r}. {hint}")
        value = settings[option.value] = literal(option.args[0])
        if option.value == "nu" and value not in (0.5, 1.5, 2.5):
            raise option.error(f"nu must be 0.5, 1.5 or 2.5, not {value!r}.")
        if option.value == "lonlat" and not isinstance(value, bool):
            raise option.error(f"lonlat must be True or False, not {value!r}.")
    if kind == "ar1" and len(axes) != 1:
        raise call.error("ar1() takes one time column, as in ar1(t | g) or ar1(t).")
    if not 1 <= len(axes) <= 3:
        raise call.error(f"{kind}() takes one to three coordinates, as in {kind}(x, y).")
    if settings["lonlat"] and len(axes) != 2:
        raise call.error("lonlat=True takes two coordinates: longitude, then latitude.")
    if len({axis.text for axis in axes}) < len(axes):
        raise call.error("A coordinate is given twice.")
    names = tuple(group_column(factor).value for factor in groups[0])
    term = RandomTerm(kind, call.text, names, (), True, settings["nu"], bool(settings["lonlat"]))
    return RandomPart(term, call, tuple((axis,) for axis in axes), groups[0])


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


def _axis(node: Node) -> Node:
    # glmmTMB writes ar1(t + 0 | g).
    pieces = [piece for piece in summands(node) if piece[1].text != "0"]
    if len(pieces) != 1 or not pieces[0][0]:
        raise node.error("Separate coordinates with commas, and put a calculation inside I().")
    axis = pieces[0][1]
    if axis.calls(*FACTORS):
        raise axis.error("Give the time or coordinate as numbers or dates, not as a factor.")
    return axis
