"""report.html: one file with no script, which asks nothing of the network."""

from functools import cache
from typing import Any

import jinja2
import numpy as np

from foxrl.report import canvas, charts, page_text, study_charts
from foxrl.report.content import MAX_TRADE_SYMBOLS, History, ReportContent, SeedSpread, Split, SymbolTable
from foxrl.report.trade_chart import trade_chart


def render_report(content: ReportContent) -> str:
    """The whole page. Save it as UTF-8. The same content always gives the same text."""
    main = next((split for split in content.splits if split.name == "test"), None)
    if main is None and content.splits:
        main = content.splits[-1]
    with canvas.report_style():
        drawings = _draw(content, main)
    page = _templates().get_template("page.html").render(report=content, main=main, **drawings)
    # A file name that is not valid UTF-8 reaches Python with lone surrogates, which could not be saved.
    return page.encode(errors="replace").decode()


def _draw(content: ReportContent, main: Split | None) -> dict[str, Any]:
    history, study = content.history, content.study
    if history is not None and len(history.train_sharpe) == 0:
        history = None
    markets = content.trades.symbols[:MAX_TRADE_SYMBOLS] if content.trades else ()
    main_first = sorted(content.splits, key=lambda split: split is not main)
    return {
        "equity_charts": [
            (split, charts.equity_chart(f"equity-{index}", split, wide=split is main))
            for index, split in enumerate(main_first)
        ],
        "trade_charts": [(market, trade_chart(f"trades-{index}", market)) for index, market in enumerate(markets)],
        "learning_chart": charts.learning_chart(history) if history else None,
        "rewards": _rewards(history) if history else None,
        "cost_chart": charts.cost_chart(content.costs) if content.costs and content.costs.results else None,
        "seed_chart": charts.seed_chart(content.seeds) if any(len(s.sharpes) > 1 for s in content.seeds) else None,
        "null_chart": study_charts.null_chart(study) if study else None,
        "fold_chart": study_charts.fold_chart(study.folds) if study and study.folds else None,
    }


def _rewards(history: History) -> dict[str, Any] | None:
    if history.reward_decomposition is None:
        return None
    epochs = charts.epoch_numbers(history).tolist()
    row = epochs.index(history.chosen_epoch) if history.chosen_epoch in epochs else -1
    return {
        "charts": [(title, charts.reward_chart(history, column)) for column, title in enumerate(charts.REWARD_COLUMNS)],
        "epoch": epochs[row],
        "table": history.reward_decomposition[row].tolist(),
    }


def _seed_range(spread: SeedSpread) -> list[float | None]:
    """The lowest, median and highest of the Sharpe ratios that are defined."""
    sharpes = np.asarray(spread.sharpes, dtype=np.float64)
    known = sharpes[np.isfinite(sharpes)]
    return np.quantile(known, [0, 0.5, 1]).tolist() if len(known) else [None] * 3


def _idle_seeds(spread: SeedSpread) -> int:
    return int(np.count_nonzero(~np.isfinite(np.asarray(spread.sharpes, dtype=np.float64))))


def _profitable_symbols(table: SymbolTable) -> int:
    return sum(result.total_return is not None and result.total_return > 0 for result in table.results)


def _bars(split: Split) -> int:
    return len(split.times) if split.bars is None else split.bars


@cache
def _templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("foxrl.report", "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        number=page_text.number,
        percent=page_text.percent,
        gain=page_text.gain,
        whole=page_text.count,
        counted=page_text.counted,
        interval=page_text.interval,
        significant=page_text.significant,
        probability=page_text.probability,
        moment=page_text.moment,
        bars=_bars,
        strategies=charts.strategies,
        seed_range=_seed_range,
        idle_seeds=_idle_seeds,
        profitable_symbols=_profitable_symbols,
    )
    environment.globals.update(COLOURS=canvas.COLOURS, DIRECTIONS=charts.DIRECTIONS)
    return environment
