"""report.html: one file with no script, which asks nothing of the network."""

import inspect
from functools import cache
from typing import Any

import jinja2
import numpy as np

from foxrl.data.bars import Floats
from foxrl.report import breakdowns, canvas, charts, page_text
from foxrl.report.content import DIRECTIONS, Page, fold_choice, fold_metrics, strategy_kind
from foxrl.wording import assignments, counted

_SUBJECTS = {"dqn": "Agent", "linear": "Linear strategy", "own": "Your strategy"}


def render_report(page: Page) -> str:
    """Render the whole page as HTML, to be saved as UTF-8. The same content always gives the same text."""
    summary, kind = page.summary, strategy_kind(page.summary)
    parts = {"page": page, "summary": summary, "test": summary["splits"]["test"], "kind": kind}
    with canvas.report_style():
        parts |= _results(page) | _training(page) | _study(page)
    lines = charts.LINES | {"agent": (_SUBJECTS[kind], charts.LINES["agent"][1])}
    text = templates().get_template("page.html").render(parts, LINES=lines)
    # A file name that is not valid UTF-8 reaches Python with lone surrogates, which could not be saved.
    return text.encode(errors="replace").decode()


def _results(page: Page) -> dict[str, Any]:
    test, exposures = page.curves["test"], page.exposures
    return {
        "equity_charts": {
            name: charts.equity_chart(f"equity-{index}", page.curves[name], wide=name == "test")
            for index, name in enumerate(sorted(page.curves, key=lambda name: name != "test"))
        },
        "trade_charts": {
            one.symbol: charts.trade_chart(f"trades-{i}", one, own) for i, (one, own) in enumerate(page.trades)
        },
        "exposure_chart": exposures and charts.exposure_chart(test.times, exposures),
        "holdings": exposures and breakdowns.largest_holdings(exposures.last_weights),
        "ic_chart": page.information and charts.ic_chart(page.information),
        "years": breakdowns.monthly_returns(test),
        "ranked": breakdowns.ranked_symbols(page.summary["splits"]["test"]["symbols"]),
    }


def _training(page: Page) -> dict[str, Any]:
    study, agents = page.summary.get("study"), page.summary.get("agents", [])
    alone = np.array(study["seed_scores"] if study else [agent["test"]["sharpe"] for agent in agents], np.float64)
    together = page.summary["splits"]["test"]["sharpe"]
    chosen = agents[0]["best_epoch"] if len(agents) == 1 else None
    return {
        "seeds": _seeds(alone, together) if len(alone) > 1 else None,
        "chosen_epoch": chosen,
        "learning_chart": charts.learning_chart(page.epochs, chosen) if page.epochs else None,
        "rewards": _rewards(page, chosen) if page.epochs and "dueling/value" in page.epochs[0] else None,
    }


def _study(page: Page) -> dict[str, Any]:
    if not (study := page.summary.get("study")):
        return {"study": None}
    return {
        "study": study,
        "null_chart": charts.null_chart(study["real_score"], study["null_scores"]) if study["null_scores"] else None,
        "fold_chart": charts.fold_chart(study["folds"]),
        "fold_metrics": fold_metrics(page.summary),
    }


def _rewards(page: Page, chosen: int | None) -> dict[str, Any]:
    epoch, columns = chosen or len(page.epochs), charts.REWARD_COLUMNS
    return {
        "charts": {title: charts.reward_chart(page.epochs, chosen, column) for column, title in columns.items()},
        "epoch": epoch,
        "table": {
            direction: [page.epochs[epoch - 1][f"reward_decomp/{direction}/{column}"] for column in columns]
            for direction in charts.DIRECTION_STYLES
        },
    }


def _seeds(sharpes: Floats, ensemble: float | None) -> dict[str, Any]:
    known = sharpes[np.isfinite(sharpes)]
    return {
        "chart": charts.seed_chart(sharpes, ensemble),
        "count": len(sharpes),
        "idle": len(sharpes) - len(known),
        "range": np.quantile(known, [0, 0.5, 1]).tolist() if len(known) else [None] * 3,
        "ensemble": ensemble,
    }


@cache
def templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("foxrl.report", "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        inspect.getmembers(page_text, inspect.isfunction),
        counted=counted,
        assignments=assignments,
        of=lambda key, mapping: mapping[key],
        span=breakdowns.span,
        bar_place=breakdowns.bar_place,
    )
    environment.globals.update(
        COLOURS=canvas.COLOURS, DIRECTION_STYLES=charts.DIRECTION_STYLES, DIRECTIONS=DIRECTIONS, fold_choice=fold_choice
    )
    return environment
