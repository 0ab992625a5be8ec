"""The code that this folder's runs `rule`, `model` and `agent` were made with."""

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
