"""The code that this folder's runs of a user's own strategies were made with."""

import numpy as np
import pandas as pd
from sklearn.linear_model import Ridge

import foxrl

LONG, SHORT = 6, 10


def momentum(frame):
    return pd.DataFrame({"move": frame.groupby("symbol").close.pct_change(2)})


class Threshold:
    def __init__(self, level):
        self.level = level

    def __call__(self, observation):
        return LONG if observation[-1] > self.level else SHORT


def save(act, folder):
    (folder / "level.txt").write_text(str(act.level))


def load(folder):
    return Threshold(float((folder / "level.txt").read_text()))


rule = foxrl.Rule(lambda frame: -np.sign(frame.move) / 4)
model = foxrl.Model(Ridge(alpha=300))
agent = foxrl.EnvAgent(lambda train, validation, seed: Threshold(50 + seed % 100 / 100), save=save, load=load)


def fade(frame, bars):
    return -np.sign(frame.groupby("symbol").close.pct_change(bars)) / 4


def with_levels(frame):
    side = np.sign(frame.close.diff(3))
    return pd.DataFrame({"weight": side.where(side != side.shift()), "stop": frame.close * (1 - side / 500)})


blend = foxrl.Blend(
    {"fade": foxrl.Rule(fade, grid={"bars": [1, 5]}), "model": foxrl.Model(Ridge(), horizon=2), "linear": "linear"}
)
bracket = foxrl.Rule(with_levels)
ranked = foxrl.Model(Ridge(), horizon=3, target="rank")
