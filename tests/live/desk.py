"""A run on daily bars that has begun to trade on paper, and the downloads that it is then given."""

import json
import shlex
import shutil
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd

import foxrl
from foxrl.cli import main
from foxrl.data.synthetic import make_market
from tests.live.runs import no_charts

LEARNED, TRADED = 600, 606  # counts of times: in the run, and up to the journal's end
ODD = ("ES=F", "NSE:TCS", "X\nwarning: forged\x1b[2J", "^GSPC")
DAYS = pd.bdate_range("2019-01-01", periods=640)


def daily_bars(symbols, times=DAYS):
    frames = (make_market("reversal", len(times), seed, strength=3).bars.to_frame() for seed in range(len(symbols)))
    return pd.concat(
        (frame.assign(symbol=symbol, time=times) for symbol, frame in zip(symbols, frames, strict=True)),
        ignore_index=True,
    )


@dataclass(frozen=True)
class Desk:
    run: Path
    bars: pd.DataFrame
    capsys: object = None

    @staticmethod
    @no_charts()
    def begin(folder, bars, learned=LEARNED, traded=TRADED, **settings):
        desk = Desk(folder / "run", bars)
        settings |= {"run_dir": desk.run, "study.nulls": 0, "study.folds": 1, "device": "cpu"}
        foxrl.study(desk.upto(learned), "linear", settings, quiet=True)
        assert desk.status(desk.upto(traded)) == 0
        return desk

    def copy(self, folder, capsys):
        return replace(self, run=shutil.copytree(self.run, folder / "run"), capsys=capsys)

    @property
    def times(self):
        return self.bars["time"].unique()

    def upto(self, stop, start=0):
        return self.bars[self.bars["time"].isin(self.times[start:stop])].copy()

    def status(self, rows, *keys, command="paper"):
        file = self.run.parent / "bars"
        if isinstance(rows, str):
            file.write_text(rows)
        elif rows is not None:
            rows.to_parquet(file)  # which keeps a line break in a name
        if self.capsys:
            self.capsys.readouterr()
        return main([command, f"run={self.run}", f"data.path={file}", *keys])

    def call(self, rows, *keys, command="paper"):
        assert self.status(rows, "format=json", *keys, command=command) == 0, self.capsys.readouterr().err
        return json.loads(self.capsys.readouterr().out)

    def refusal(self, rows, *keys, command="paper"):
        assert self.status(rows, *keys, command=command) == 2
        return self.capsys.readouterr().err

    @property
    def text(self):
        return (self.run / "paper" / "journal.csv").read_text()

    def rows(self, event):
        return pd.read_csv(self.run / "paper" / "journal.csv").query("event == @event")


def pasted(message, after, before="\n"):
    """Give the arguments that a shell makes of a part of a message."""
    return shlex.split(message.partition(after)[2].partition(before)[0])
