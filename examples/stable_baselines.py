"""Stable-Baselines3's DQN on foxrl's env: trained on early bars, and judged on later ones after costs.

    pip install stable-baselines3
    python stable_baselines.py

A few thousand steps show the wiring. They are too few to learn anything.
"""

import gymnasium
import torch
from arch.data import sp500
from stable_baselines3 import DQN

import foxrl

bars = foxrl.load_bars(sp500.load())  # or foxrl.load_bars("bars.csv")
early, late = foxrl.load_bars(bars, end=2014), foxrl.load_bars(bars, start=2015)

torch.set_num_threads(1)  # faster, for so small a network
model = DQN("MlpPolicy", gymnasium.make("foxrl/Trading-v0", data=early, episode_bars=256), gamma=0.9, seed=0)
model.learn(2_000)

env = gymnasium.make("foxrl/Trading-v0", data=late)
observation, first = env.reset()
done = False
while not done:
    action, _ = model.predict(observation, deterministic=True)
    observation, _, terminated, truncated, info = env.step(action)
    done = terminated or truncated
print(f"return on unseen bars, after costs: {info['equity'] / first['equity'] - 1:+.2%}")
