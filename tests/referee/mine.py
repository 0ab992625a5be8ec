"""Strategies and features as a user would write them, to be named as `tests.referee.mine:NAME`."""

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import foxrl
from foxrl.sim.observation import observation_names

LAST_RETURN = observation_names([]).index("return_lag_0")
LONG, SHORT = 6, 10


def fade(frame):
    return -np.sign(frame.groupby("symbol").close.diff()) / 3


def slow_trend(frame):
    """It remembers far more bars than foxrl's own inputs do, and gives an order only as the trend turns."""
    above = frame.close > frame.groupby("symbol").close.transform(lambda close: close.ewm(span=20).mean())
    turns = above != above.groupby(frame.symbol).shift()
    return (above - 0.5).where(turns) / 2


def ranked(frame):
    moves = frame.groupby("symbol").close.pct_change(3)
    return (moves.groupby(frame.time).transform("mean") - moves) * 10


def momentum(frame):
    closes = frame.groupby("symbol").close
    return pd.DataFrame({"move": closes.pct_change(), "trend": closes.pct_change(70)})


class LeastSquares:
    """skops cannot store its lambda."""

    def fit(self, inputs, target):
        slopes = np.linalg.solve(inputs.T @ inputs + 1000 * np.eye(inputs.shape[1]), inputs.T @ target)
        self.forecast = lambda rows: rows.to_numpy() @ slopes

    def predict(self, inputs):
        return self.forecast(inputs)


class Threshold:
    """It fades a large move, and otherwise trades by what it holds."""

    def __init__(self, level, symbols=0):
        self.level, self.symbols = level, symbols

    def __call__(self, observation):
        if self.symbols:
            return np.tanh(np.resize(observation[observation != 0][::7], self.symbols) * self.level) / 4
        if abs(observation[LAST_RETURN]) < self.level:
            return 12 if observation[0] < 0 else 0
        return SHORT if observation[LAST_RETURN] > 0 else LONG


def fit_threshold(train, validation, seed):
    observation, _ = train.reset(seed=seed)
    level = 0.3 + np.random.default_rng(seed).uniform(0, 0.2) + float(np.abs(observation).mean()) / 100
    return Threshold(level, *train.action_space.shape)


def save_threshold(act, folder):
    np.save(folder / "level.npy", [act.level, act.symbols])


def load_threshold(folder):
    level, symbols = np.load(folder / "level.npy")
    return Threshold(float(level), int(symbols))


rule, trend_rule, ranking_rule = foxrl.Rule(fade), foxrl.Rule(slow_trend), foxrl.Rule(ranked)
feature_rule = foxrl.Rule(lambda frame: -np.sign(frame.move) / 4 + np.sign(frame.trend) / 20)
ridge = foxrl.Model(make_pipeline(StandardScaler(), Ridge(alpha=300)))
trees = foxrl.Model(HistGradientBoostingRegressor(max_iter=15, max_depth=2))
least_squares = foxrl.Model(LeastSquares())
agent = foxrl.EnvAgent(fit_threshold)
saved_agent = foxrl.EnvAgent(fit_threshold, save=save_threshold, load=load_threshold)
