"""A PPO with continuous weights, in the style of CleanRL, from a file of bars to a verdict and a paper journal.

    python cleanrl_ppo.py [FILE] [KEY=VALUE ...]

It trains on the portfolio's native vector env. On a GPU the bars, the accounts, the rollout and the networks all stay
there. Without a file it makes up a market with a planted edge. The keys are those of `foxrl study`.
"""

import subprocess
import sys
from pathlib import Path

import gymnasium
import numpy as np
import pandas as pd
import torch
from safetensors.torch import load_file, save_file
from torch import nn

import foxrl

NUM_ENVS, NUM_STEPS, EPISODE_BARS, ITERATIONS = 256, 16, 64, 20
UPDATE_EPOCHS, NUM_MINIBATCHES, LEARNING_RATE = 2, 4, 3e-3
GAMMA, GAE_LAMBDA, CLIP_COEF, VF_COEF, MAX_GRAD_NORM = 0.9, 0.3, 0.2, 0.5, 0.5


class Agent(nn.Module):
    """All symbols share one actor and one critic, so each learns from the bars of the others."""

    def __init__(self, symbols: int, features: int):
        super().__init__()
        self.register_buffer("centre", torch.zeros(symbols, features))
        self.register_buffer("scale", torch.ones(symbols, features))
        self.actor, self.critic = (nn.Sequential(nn.Linear(features, 16), nn.Tanh(), nn.Linear(16, 1)) for _ in "ac")
        self.log_std = nn.Parameter(torch.tensor(-0.5))
        nn.init.zeros_(self.actor[-1].weight)

    def forward(self, observations):
        rows = ((observations.unflatten(-1, self.centre.shape) - self.centre) / self.scale).clamp(-5, 5)
        policy = torch.distributions.Normal(self.actor(rows)[..., 0], self.log_std.exp(), validate_args=False)
        return policy, self.critic(rows)[..., 0].mean(-1)

    @staticmethod
    def weights(actions):
        return actions.clamp(-1, 1) / actions.shape[-1]  # so the account never borrows

    @torch.no_grad()
    def act(self, observation):
        return self.weights(self(torch.as_tensor(observation))[0].mean).numpy()


def ppo(train_env, validation_env, seed):
    envs = gymnasium.make_vec(train_env.spec, NUM_ENVS, device="auto", episode_bars=EPISODE_BARS)
    torch.manual_seed(seed)
    device, symbols = envs.device, len(envs.symbols)
    obs = torch.as_tensor(envs.reset(seed=seed)[0])
    rows = obs.view(NUM_ENVS * symbols, -1)
    agent = Agent(symbols, rows.shape[1]).to(device)
    agent.centre[:], agent.scale[:] = rows.mean(0), rows.std(0).clamp(min=0.1)
    optimizer = torch.optim.Adam(agent.parameters(), LEARNING_RATE, eps=1e-5)
    done = torch.zeros(NUM_ENVS, dtype=torch.bool, device=device)

    for iteration in range(ITERATIONS):
        optimizer.param_groups[0]["lr"] = LEARNING_RATE * (1 - iteration / ITERATIONS)
        with torch.no_grad():
            steps = []
            for _ in range(NUM_STEPS):
                policy, value = agent(obs)
                action = policy.sample()
                next_obs, reward, terminated, truncated = map(torch.as_tensor, envs.step(agent.weights(action))[:4])
                # The step after an episode's end only resets the env, so it is no transition.
                steps.append((obs, action, policy.log_prob(action).sum(-1), value, reward, terminated, ~done))
                obs, done = next_obs, terminated | truncated
            observations, actions, log_probs, values, rewards, ruined, valid = map(
                torch.stack, zip(*steps, strict=True)
            )

            # A truncated episode's last observation is followed by its value, and a ruin by none.
            advantages, advantage, next_value = torch.zeros_like(rewards), 0.0, agent(obs)[1]
            for t in reversed(range(NUM_STEPS)):
                delta = rewards[t] + GAMMA * next_value * ~ruined[t] - values[t]
                advantages[t] = advantage = (delta + GAMMA * GAE_LAMBDA * advantage) * valid[t]
                next_value = values[t]
            batch = [one[valid] for one in (observations, actions, log_probs, advantages, advantages + values)]

        for _ in range(UPDATE_EPOCHS):
            for chosen in torch.randperm(len(batch[0]), device=device).chunk(NUM_MINIBATCHES):
                mb_obs, mb_actions, mb_log_probs, mb_advantages, mb_returns = (one[chosen] for one in batch)
                policy, value = agent(mb_obs)
                ratio = (policy.log_prob(mb_actions).sum(-1) - mb_log_probs).exp()
                mb_advantages = (mb_advantages - mb_advantages.mean()) / (mb_advantages.std() + 1e-8)
                clipped = ratio.clamp(1 - CLIP_COEF, 1 + CLIP_COEF)
                policy_loss = -torch.min(ratio * mb_advantages, clipped * mb_advantages).mean()
                optimizer.zero_grad()
                (policy_loss + VF_COEF * (value - mb_returns).square().mean()).backward()
                nn.utils.clip_grad_norm_(agent.parameters(), MAX_GRAD_NORM)
                optimizer.step()
    return agent.cpu().act


def save(act, folder):
    save_file(act.__self__.state_dict(), folder / "agent.safetensors")


def load(folder):
    state = load_file(folder / "agent.safetensors")
    agent = Agent(*state["centre"].shape)
    agent.load_state_dict(state)
    return agent.act


strategy = foxrl.EnvAgent(ppo, save=save, load=load)


def made_up_bars(symbol: int, count: int = 2500) -> pd.DataFrame:
    gaps, bodies = np.random.default_rng(symbol).normal(0, [[0.004], [0.009]], (2, count))
    bodies[1:] -= 0.1 * (gaps + bodies)[:-1]  # each day partly reverses the one before
    close = 100 * np.exp(np.cumsum(gaps + bodies))
    bars = pd.DataFrame({"open": close / np.exp(bodies), "close": close}, pd.bdate_range("2010", periods=count))
    return bars.assign(high=bars.max(axis=1), low=bars.min(axis=1), symbol=f"S{symbol}")


if __name__ == "__main__":
    overrides = [one for one in sys.argv[1:] if "=" in one]
    files = [one for one in sys.argv[1:] if "=" not in one]
    path = Path(files[0] if files else "reversals.csv").absolute()
    if not files:
        pd.concat(map(made_up_bars, range(4))).to_csv(path, index_label="date")
    # The last 100 times are kept back, and stand for the bars that arrive later.
    end = foxrl.load_bars(path).to_frame()["time"].drop_duplicates().nlargest(101).min()
    settings = ["portfolio=shared", f"data.end='{end.isoformat()}'", "study.folds=2", "study.nulls=19"]
    run = foxrl.study(path, strategy, settings + overrides)
    print(f"verdict: {run.summary['study']['verdict']}, z = {run.summary['study']['timing_z']:.1f}")

    paper = ["paper", f"run={run.run_dir}", f"data.path={path}", "strategy=cleanrl_ppo:strategy"]
    subprocess.run([sys.executable, "-m", "foxrl", *paper], cwd=Path(__file__).parent, check=True)
