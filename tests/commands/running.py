"""Running foxrl as a user does, and reading back what it wrote."""

import io
import json
import math
import os
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from foxrl.cli import main
from foxrl.data.synthetic import make_market
from foxrl.report.console import Console
from foxrl.store.policy import StoredPolicy

ROOT = Path(__file__).parents[2]
ENVIRONMENT = os.environ | {"PYTHONPATH": str(ROOT), "TERM": "xterm", "OMP_NUM_THREADS": "1"}
# A fraction of a second of training. The network is followed whatever the evidence, so that there are trades to
# compare, and the replay wraps within the run.
SMALL = (
    "device=cpu",
    "agent.hidden=[64,64]",
    "agent.learning_rate=0.003",
    "agent.input_penalty=0",
    "agent.target_rate=0.1",
    "agent.trust=1",
    "train.epochs=4",
    "train.patience=0",
    "train.epoch_steps=40",
    "train.envs=64",
    "train.batch=64",
    "train.replay=4096",
)
# The agent as users have it. It needs a strong edge to be sure to trade.
BY_EVIDENCE = "agent.trust=null"


@dataclass
class Result:
    status: int
    out: str
    err: str


def command(*arguments):
    out, err = io.StringIO(), io.StringIO()
    with redirect_stdout(out), redirect_stderr(err):
        status = main([str(argument) for argument in arguments])
    return Result(status, out.getvalue(), err.getvalue())


def small(*overrides, base=(*SMALL, "data.bars=3000")):
    """`base`, less what the overrides replace."""
    return list({override.partition("=")[0].lstrip("+"): override for override in (*base, *overrides)}.values())


@dataclass
class Folder:
    path: Path
    out: str = ""

    @property
    def summary(self):
        def refuse(constant):
            raise AssertionError(f"{constant} is not JSON")

        return json.loads((self.path / "summary.json").read_text(encoding="utf-8"), parse_constant=refuse)

    def table(self, name):
        # Python's own float is exact, which the parser of some pandas releases is not.
        return pd.read_csv(self.path / name, converters={"equity": float, "profit": float}, keep_default_na=False)

    def events(self):
        return EventAccumulator(str(self.path), size_guidance={"scalars": 0, "histograms": 0}).Reload()

    def curves(self):
        """All but the timings and the final results. NaN is None, so that it equals itself."""
        events = self.events()
        tags = [tag for tag in events.Tags()["scalars"] if not tag.startswith(("speed/", "result/"))]
        return {
            tag: [(one.step, None if math.isnan(one.value) else one.value) for one in events.Scalars(tag)]
            for tag in tags
        }

    def results(self):
        """What has to be the same, bit for bit, in two runs that count as one."""
        summary = self.summary
        kept = {key: summary[key] for key in ("weights_sha256", "splits", "agents", "transitions", "diagnosis")}
        return kept | {path.name: path.read_bytes() for path in self.path.glob("*.csv")}

    def files(self):
        return {path.name: path.read_bytes() for path in self.path.iterdir()}


def ensemble_of(run):
    return StoredPolicy.load(run.path).policy.ensemble


def train(path, *overrides):
    return finished(path, command("train", *small(*overrides), f"run_dir={path}"))


def resume(path, *overrides):
    return finished(path, command("train", f"resume={path}", *overrides))


def finished(path, result):
    assert (result.status, result.err) == (0, ""), result.err
    return Folder(path, result.out)


@contextmanager
def after_epoch(epoch, action):
    """Does something as that epoch is printed."""
    shown = Console.epoch

    def show(self, number, metrics):
        shown(self, number, metrics)
        if number == epoch:
            action()

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Console, "epoch", show)
        yield


def assert_same_run(found, expected, apart_from=()):
    assert expected.summary["splits"]["test"]["trades"] > 0
    assert found.results() | dict.fromkeys(apart_from) == expected.results() | dict.fromkeys(apart_from)
    assert found.curves() == expected.curves()


def assert_refused(result, *words):
    assert result.status == 2
    assert result.err.startswith("foxrl: error: ")
    assert result.err.count("\n") == 1
    for word in words:
        assert word in result.err


def bars_frame(count=3000, name="synthetic", seed=0, symbol="AAA", strength=1.0):
    return make_market(name, count, seed, strength).bars.to_frame().assign(symbol=symbol)


def saved(frame, path):
    frame.to_parquet(path)
    return f"data.path={path}"
