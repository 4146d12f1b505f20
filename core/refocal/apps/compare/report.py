"""One HTML page that needs no other file, no script and no network."""

import math
from base64 import b64encode
from collections.abc import Iterator, Sequence
from html import escape
from typing import Any

from refocal.apps.compare import charts
from refocal.apps.compare.results import Comparison, EntryResult
from refocal.components.component import Component
from refocal.recipe.dump import dump_recipe, in_words, plain

STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1c1c1c; background: #fff;
       max-width: 1200px; margin: 2rem auto; padding: 0 1rem; overflow-wrap: anywhere }
h2 { margin-top: 2rem; border-bottom: 1px solid #ddd }
.scroll { overflow-x: auto }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .3rem .7rem; border-bottom: 1px solid #e5e5e5; text-align: left;
         overflow-wrap: normal }
.number { text-align: right; white-space: nowrap }
.best { font-weight: bold }
.line { display: inline-block; width: 1.6rem; margin: 0 .4rem .25rem 0; border-top-width: 3px }
.key { margin-right: 1.2rem }
.views { display: grid; grid-temfigure-columns: repeat(auto-fill, minmax(280px, 1fr)); gap: 1rem }
figure { margin: 0 } figcaption { font-weight: 600 }
img { max-width: 100% } small, .note { color: #555 }
pre { background: #f5f5f5; padding: 1rem; white-space: pre-wrap }
"""
MAX_KEY_LETTERS = 200
ERRORS = ("i_divergence", "relative_error", "smoothed_error")
"""The measures in which less is always better."""


def report(comparison: Comparison, figures: Sequence[charts.DrawnFigure], heading: str) -> str:
    parts = [f"<h1>{escape(heading)}</h1>"]
    parts += [f"<p class=note>{escape(note)}</p>" for note in comparison.notes]
    if comparison.outcomes:
        parts += _table(comparison.outcomes)
    for figure in figures:
        parts += _figure(figure)
    if comparison.outcomes:
        parts += [*_convergence(comparison.outcomes), *_views(comparison)]
    parts += ["<h2>Recipe</h2><details><summary>With every default and choice</summary>"]
    parts += [f"<pre>{escape(dump_recipe(comparison.recipe))}</pre></details>"]
    head = [
        "<!doctype html><html lang=en><meta charset=utf-8>",
        "<meta name=viewport content='width=device-width, initial-scale=1'>",
        f"<title>{escape(heading)}</title><style>{STYLE}</style><body>",
    ]
    return "\n".join([*head, *parts, "</body></html>\n"])


def number(value: float) -> str:
    if math.isnan(value):
        return "-"
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e9 else f"{value:.4g}"


def _table(outcomes: Sequence[EntryResult]) -> Iterator[str]:
    columns = list(outcomes[0].final)
    solvers, operators = [it.solver for it in outcomes], [it.operator for it in outcomes]
    others = _other_keys(outcomes)
    yield "<div class=scroll><table><tr><th>Entry<th>Solver<th>Operator"
    yield "<th>Other keys" * any(others)
    yield from (f"<th class=number>{escape(charts.title(column))}" for column in columns)
    for index, outcome in enumerate(outcomes):
        yield f"<tr><td>{_named(index, outcome)}"
        yield f"<td>{_settings(outcome.solver, solvers, with_shared=True)}"
        yield f"<td>{_settings(outcome.operator, operators, with_shared=False)}"
        yield f"<td><small>{escape(others[index])}</small>" * any(others)
        for column, value in outcome.final.items():
            best = column in ERRORS and math.isfinite(value)
            best = best and not any(other.final[column] < value for other in outcomes)
            yield f"<td class='number{' best' * best}'>{number(value)}"
    yield "</table></div><p class=note>Seconds count the solver and its trials, not building the"
    yield "operator or measuring. The deviance is per pixel; a closer fit may be one to noise.</p>"


def _convergence(outcomes: tuple[EntryResult, ...]) -> Iterator[str]:
    yield "<h2>Convergence</h2><p>"
    yield from (f"<span class=key>{_named(*pair)}</span>" for pair in enumerate(outcomes))
    yield "</p><p class=note>A dot marks the iteration that was kept.</p>"
    for column in list(outcomes[0].history)[2:]:
        about = f"{charts.title(column)} against iterations and seconds"
        yield _image(charts.convergence(outcomes, column), about)


def _views(comparison: Comparison) -> Iterator[str]:
    levels, truths = charts.common_levels(comparison), [comparison.truth]
    volumes = [] if comparison.truth is None else [("Truth", comparison.truth, comparison.grid)]
    for each in comparison.outcomes:
        if each.truth is not None and all(each.truth is not truth for truth in truths):
            truths.append(each.truth)
            volumes.append((f"Truth for {each.label}", each.truth, each.grid))
        volumes.append((each.label, each.volume, each.grid))
    shown = [("Image", charts.views(comparison.image, comparison.image_voxel_um, None))]
    shown += [(label, charts.views(it, grid.voxel_um, levels)) for label, it, grid in volumes]
    yield "<h2>Views</h2><p class=note>All volumes share one grey scale; the image has its own.</p>"
    yield from _gallery(shown)
    if apart := [each for each in volumes if charts.is_off_scale(each[1], levels)]:
        yield "<p class=note>These are too dim or too bright for that scale. Here each has its own."
        yield from _gallery(
            [(label, charts.views(it, at.voxel_um, None)) for label, it, at in apart]
        )


def _gallery(shown: Sequence[tuple[str, bytes]]) -> Iterator[str]:
    yield "<div class=views>"
    for label, png in shown:
        yield f"<figure><figcaption>{escape(label)}</figcaption>{_image(png, label)}</figure>"
    yield "</div>"


def _figure(figure: charts.DrawnFigure) -> Iterator[str]:
    heading, _, text = figure.caption.partition("\n")
    yield f"<h2>{escape(heading.rstrip('.') or figure.name)}</h2><p>{escape(text)}</p>"
    yield _image(figure.png, heading) + "<table>"
    for label, value in figure.measures.items():
        yield f"<tr><td>{escape(label)}<td class=number>{number(value)}"
    yield "</table>"


def _named(index: int, outcome: EntryResult) -> str:
    colour, dashes = charts.line_style(index)
    style = f"border-top-color: {colour}; border-top-style: {dashes}"
    return f"<span class=line style='{style}'></span>{escape(outcome.label)}"


def _settings(component: Component, rivals: Sequence[Component], *, with_shared: bool) -> str:
    """A component's name, and its keys that differ between entries or from their defaults."""
    unlisted = {"iterations", "held_out_seed"}
    namesakes = [rival for rival in rivals if type(rival) is type(component)]
    listed = {key for key, value in component if any(getattr(it, key) != value for it in namesakes)}
    if with_shared or len(namesakes) < len(rivals):
        listed |= component.model_dump(exclude_defaults=True).keys()
    keys = {key: value for key, value in plain(component).items() if key in listed - unlisted}
    text = in_words(keys, ":\u00a0", ", ")
    return f"{escape(component.name)}<br><small>{escape(text)}</small>"


def _other_keys(outcomes: Sequence[EntryResult]) -> list[str]:
    """For each entry, the keys outside its solver and operator in which the entries differ."""
    recipes = [dict(_dotted(plain(it.recipe.but(solver={}, operator={})))) for it in outcomes]
    texts = []
    for keys in recipes:
        own = {k: v for k, v in keys.items() if any(it.get(k) != v for it in recipes)}
        words = (in_words({key: value}, ":\u00a0", ", ") for key, value in own.items())
        texts.append(
            ", ".join(it[:MAX_KEY_LETTERS] + "..." * (len(it) > MAX_KEY_LETTERS) for it in words)
        )
    return texts


def _dotted(keys: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in keys.items():
        if isinstance(value, dict):
            yield from _dotted(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def _image(png: bytes, about: str) -> str:
    return f'<img alt="{escape(about)}" src="data:image/png;base64,{b64encode(png).decode()}">'
