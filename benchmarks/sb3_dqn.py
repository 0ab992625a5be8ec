"""The Stable-Baselines3 peer: its DQN with a 128x128 MLP on gym-anytrading, each transition replayed once.

    python -m benchmarks.sb3_dqn --device cpu|cuda [ENVS...]

It prints a JSON line for each number of envs. gym-anytrading's env is simpler than foxrl's: two actions and no stops.
"""

import argparse
import json
import time

import torch
from gym_anytrading.datasets import FOREX_EURUSD_1H_ASK
from gym_anytrading.envs import ForexEnv
from stable_baselines3 import DQN
from stable_baselines3.common.vec_env import DummyVecEnv

SETTINGS = (1, 256, 1024, 4096)
REPEATS, REPEAT_SECONDS = 3, 1.0
WINDOW = 16  # bars of two features: 32 observations
SMALLEST_BATCH = 32


def make_model(envs: int, device: str) -> DQN:
    prices = FOREX_EURUSD_1H_ASK
    # Built directly, since gymnasium.make would copy the prices for each env and add wrappers that cost time.
    vector = DummyVecEnv([lambda: ForexEnv(prices, WINDOW, (WINDOW, len(prices)))] * envs)
    steps_an_update = -(-SMALLEST_BATCH // envs)
    batch = steps_an_update * envs
    return DQN(
        "MlpPolicy",
        vector,
        buffer_size=2**20,
        batch_size=batch,
        train_freq=steps_an_update,
        learning_starts=batch,
        exploration_initial_eps=0.1,
        exploration_final_eps=0.1,
        policy_kwargs={"net_arch": [128, 128]},
        device=device,
        seed=0,
    )


def measure(envs: int, device: str) -> list[float]:
    """Transitions a second in each repeat, after a warm-up."""
    model = make_model(envs, device)
    model.learn(4 * model.batch_size)

    def repeat() -> float:
        first, started = model.num_timesteps, time.perf_counter()
        # Every update reads its loss back, so the GPU has no work left when the clock stops.
        model.learn(10**12, lambda *_: time.perf_counter() - started < REPEAT_SECONDS, reset_num_timesteps=False)
        return (model.num_timesteps - first) / (time.perf_counter() - started)

    return [repeat() for _ in range(REPEATS)]


def main() -> None:
    parser = argparse.ArgumentParser(description="Transitions a second of Stable-Baselines3's DQN.")
    parser.add_argument("envs", nargs="*", type=int, default=SETTINGS, metavar="ENVS")
    parser.add_argument("--device", choices=("cpu", "cuda"), required=True)
    arguments = parser.parse_args()
    if arguments.device == "cuda" and not torch.cuda.is_available():
        parser.error("torch sees no GPU, and Stable-Baselines3 would fall back to the CPU without saying so")
    for envs in arguments.envs:
        print(json.dumps({"envs": envs, "rates": measure(envs, arguments.device)}), flush=True)


if __name__ == "__main__":
    main()
