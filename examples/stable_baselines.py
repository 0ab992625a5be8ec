"""Stable-Baselines3's PPO on foxrl's vector env, trained and tested walk-forward.

    pip install stable-baselines3
    python stable_baselines.py

These settings only show the wiring. To learn, raise STEPS a thousandfold; for a verdict, set study.nulls to 19 or more.
"""

import torch
from stable_baselines3 import PPO

import foxrl
from foxrl.integrations.sb3 import make_vec_env

STEPS = 256


def ppo(train_env, validation_env, seed):
    torch.set_num_threads(1)  # faster, for so small a network
    envs = make_vec_env(train_env.spec, 16, episode_bars=128)
    model = PPO("MlpPolicy", envs, n_steps=16, gamma=0.9, seed=seed, device="cpu").learn(STEPS)
    return lambda observation: model.predict(observation, deterministic=True)[0]


agent = foxrl.EnvAgent(ppo)

if __name__ == "__main__":
    settings = {"data": "reversal", "data.bars": 1600, "study.folds": 2, "study.nulls": 0}
    test = foxrl.study(strategy=agent, overrides=settings).summary["splits"]["test"]
    print(f"return on unseen bars, after costs: {test['total_return']:+.2%}")
