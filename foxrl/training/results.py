"""A policy's results on each split, as summary.json, the CSV files, the console and the report show them."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from foxrl.data.bars import Bars
from foxrl.data.calendar import iso_time
from foxrl.data.splits import Window, bar_count
from foxrl.envs.options import TradingOptions
from foxrl.files import replacing
from foxrl.report import content
from foxrl.report.console import Console, decimal, percent
from foxrl.report.csv_text import write_csv
from foxrl.stats.bootstrap import sharpe_interval
from foxrl.stats.metrics import bar_returns
from foxrl.training.baselines import random_agent, with_costs
from foxrl.training.outcome import Actions, Books, Outcome

COST_MULTIPLES = (0, 1, 2, 4)
_SYMBOLS_PRINTED, _FEW_TRADES = 20, 20


@dataclass(eq=False)
class SplitResult:
    name: str
    books: Books
    window: Window
    actions: Actions
    trading: TradingOptions
    seed: int
    baselines: dict[str, Outcome] = field(default_factory=dict)  # the caller may add "ridge" and "informed_rule"

    def __post_init__(self) -> None:
        self.agent = self.books.trade(self.window, self.actions, self.trading)
        self.baselines["buy_and_hold"] = self.books.buy_and_hold(self.window, self.trading)
        self.baselines["random"] = random_agent(self.books, self.window, self.agent, self.trading, self.seed)

    @cached_property
    def sharpe_interval(self) -> tuple[float, float] | None:
        returns = bar_returns(self.agent.equity)
        # Resampling a handful of short trades gives an interval that is far too sure of itself.
        if self.agent.figures["trades"] < _FEW_TRADES and np.mean(returns != 0) < 0.5:
            return None
        return sharpe_interval(returns, self.agent.bars_per_year, self.seed)

    @cached_property
    def by_costs(self) -> dict[int, dict[str, Any]]:
        """The same actions, at multiples of the costs."""
        return {
            multiple: self.books.trade(self.window, self.actions, with_costs(self.trading, multiple)).figures
            for multiple in COST_MULTIPLES
        }

    @cached_property
    def by_symbol(self) -> dict[str, dict[str, Any]]:
        held = self.baselines["buy_and_hold"]
        return {
            part.symbol: {
                "bars": len(part),
                **self.agent.symbol_figures(index),
                "buy_and_hold": held.symbol_figures(index),
            }
            for index, part in enumerate(self.agent.parts)
        }

    def summary(self) -> dict[str, Any]:
        zoned = self.books.bars.zoned
        return {
            "start": iso_time(self.agent.times[0], zoned),
            "end": iso_time(self.agent.times[-1], zoned),
            "bars": bar_count(self.window),
            **self.agent.figures,
            "sharpe_interval": self.sharpe_interval,
            **{name: outcome.figures for name, outcome in self.baselines.items()},
            "symbols": self.by_symbol,
        }

    def page_split(self) -> content.Split:
        shown = [name for name in ("buy_and_hold", "random", "ridge") if name in self.baselines]
        return content.Split(
            name=self.name,
            times=self.agent.times,
            bars=bar_count(self.window),
            agent=content.Performance(
                equity=self.agent.equity, sharpe_interval=self.sharpe_interval, **self.agent.figures
            ),
            **{
                name: content.Performance(equity=self.baselines[name].equity, **self.baselines[name].figures)
                for name in shown
            },
        )

    def page_details(self) -> dict[str, Any]:
        """The `trades`, `costs` and `symbols` of a ReportContent."""
        drawn = [
            content.SymbolTrades(
                symbol=part.symbol,
                times=part.time,
                close=part.close,
                trades=_for_page(self.agent.accounts[index].trades),
            )
            for index, part in enumerate(self.agent.parts[: content.MAX_TRADE_SYMBOLS])
        ]
        symbols = [
            content.SymbolResult(
                symbol=symbol,
                buy_and_hold_return=figures["buy_and_hold"]["total_return"],
                **{name: figures[name] for name in self.agent.figures},
            )
            for symbol, figures in self.by_symbol.items()
        ]
        return {
            "trades": content.TradeView(split=self.name, symbols=drawn, total_symbols=len(self.window)),
            "costs": content.CostSweep(
                split=self.name,
                results=[content.CostResult(multiple=multiple, **found) for multiple, found in self.by_costs.items()],
                note=f"1× is {self.trading.describe_costs()}. The same actions are replayed at each multiple.",
            ),
            "symbols": content.SymbolTable(split=self.name, results=symbols) if len(symbols) > 1 else None,
        }


def _for_page(trades: pd.DataFrame) -> pd.DataFrame:
    times = {name: trades[name].dt.tz_localize(None) for name in ("entry_time", "exit_time")}
    return trades.assign(is_open=trades["open"], **times)


def equity_frame(results: Sequence[SplitResult], bars: Bars) -> pd.DataFrame:
    frames = [
        pd.DataFrame(
            {
                "split": result.name,
                "symbol": part.symbol,
                "time": pd.DatetimeIndex(part.time, tz="UTC" if bars.zoned else None),
                "equity": account.equity,
                "position": account.position,
                "action": actions.astype(np.int64),
            }
        )
        for result in results
        for part, account, actions in zip(result.agent.parts, result.agent.accounts, result.actions, strict=True)
    ]
    return pd.concat(frames, ignore_index=True)


def trades_frame(results: Sequence[SplitResult]) -> pd.DataFrame:
    frames = [
        account.trades.assign(split=result.name, symbol=part.symbol)[["split", "symbol", *account.trades.columns]]
        for result in results
        for part, account in zip(result.agent.parts, result.agent.accounts, strict=True)
    ]
    return pd.concat([frame for frame in frames if len(frame)] or frames[:1], ignore_index=True)


def write_tables(folder: Path, results: Sequence[SplitResult], bars: Bars) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Writes equity.csv and trades.csv, and gives them."""
    frames = equity_frame(results, bars), trades_frame(results)
    for name, frame in zip(("equity.csv", "trades.csv"), frames, strict=True):
        with replacing(folder / name) as partial:
            write_csv(frame, partial)
    return frames


def print_results(console: Console, results: Sequence[SplitResult]) -> None:
    """Each split, then the last one by symbol."""

    def row(name: str, figures: dict[str, Any]) -> list[str]:
        drawdown = percent(figures["max_drawdown"]).lstrip("+")
        earned = percent(figures["total_return"]), decimal(figures["sharpe"]), drawdown
        return [
            name,
            f"{figures['bars']:,}",
            *earned,
            f"{figures['trades']:,}",
            percent(figures["buy_and_hold"]["total_return"]),
        ]

    rows = [["after costs", "bars", "return", "Sharpe", "max drawdown", "trades", "buy-and-hold"]]
    rows += [row(result.name, result.summary()) for result in results]
    symbols = list(results[-1].by_symbol.items())
    if len(symbols) > 1:
        rows += [row(f"  {symbol}", figures) for symbol, figures in symbols[:_SYMBOLS_PRINTED]]
    console.table(rows)
    if len(symbols) > _SYMBOLS_PRINTED:
        console.say(f"  and {len(symbols) - _SYMBOLS_PRINTED} more symbols in summary.json")
