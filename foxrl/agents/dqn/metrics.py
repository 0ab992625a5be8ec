"""An epoch's metrics by their TensorBoard tags, pooled over the agents that trained in it and weighted by count."""

import numpy as np

from foxrl.agents.dqn.histograms import HISTOGRAMS, logged_counts, magnitude_quantile
from foxrl.agents.dqn.population import AgentSpec
from foxrl.agents.dqn.trainer import Epoch
from foxrl.agents.strategy import Metrics
from foxrl.gpu_kernels.records import COMPONENTS, DECOMPOSITION_COLUMNS, DIRECTIONS, EMAS, Record
from foxrl.stats.metrics import sharpe_from_sums


def epoch_metrics(epoch: Epoch, member: AgentSpec, bars_per_year: float) -> Metrics:
    """Give a logged epoch's metrics. `member` is any one of the agents, which differ in their seeds alone."""
    state, (greedy, seen), agent = epoch.readout["state"], epoch.real, member.agent
    validation, train = sharpe_from_sums(np.maximum(epoch.real["count"], 2), epoch.real["sum"], epoch.real["square"])
    steps = epoch.number - 1 + np.arange(member.epoch_steps) / member.epoch_steps
    metrics = {
        "train/loss": _ratio(state["loss_sum"].sum(), state["updates"].sum()),
        "train/passes": epoch.passes.mean(),
        "train/epsilon": np.interp(steps, [0, agent.epsilon_epochs], [agent.epsilon_start, agent.epsilon_end]).mean(),
        "train/agents": len(state),
        "train/transitions": epoch.transitions,
        "train/popart_scale": state["popart"]["scale"].mean(),
        "sharpe/validation": validation.mean() * np.sqrt(bars_per_year),
        "validation/long_share": _ratio(greedy["longs"].sum(), greedy["count"].sum()),
        "validation/short_share": _ratio(greedy["shorts"].sum(), greedy["count"].sum()),
        "validation/order_rate": _ratio(greedy["orders"].sum(), greedy["count"].sum()),
        "speed/transitions_per_second": epoch.transitions / epoch.training_seconds,
        "speed/validation_seconds": epoch.scoring_seconds,
    }
    if member.signals:
        metrics["sharpe/chosen_by"] = epoch.score.mean() * np.sqrt(bars_per_year)
    else:
        metrics["objective/chosen_by"] = epoch.score.mean()
        metrics["objective/validation"] = _ratio(greedy["reward"].sum(), greedy["count"].sum())
        metrics["objective/train"] = _ratio(seen["reward"].sum(), seen["count"].sum())
    metrics["sharpe/train"] = train.mean() * np.sqrt(bars_per_year)
    if epoch.readout["sums"]["directions"]["count"].any():
        metrics |= _diagnostics(epoch.readout)
    metrics |= {f"p99/{name}": magnitude_quantile(counts, 0.99) for name, counts in epoch.histograms.items()}
    histograms = {f"{HISTOGRAMS}{name}": logged_counts(counts) for name, counts in epoch.histograms.items()}
    return {tag: float(value) for tag, value in metrics.items()} | histograms


def _diagnostics(readout: Record) -> Metrics:
    sums = readout["sums"]
    rows, activity, count = sums["directions"], sums["activity"], sums["directions"]["count"].sum()
    metrics = {f"dueling/{name}": activity[name].sum() / count for name in ("value", "advantage")}
    for index, direction in enumerate(DIRECTIONS):
        row = rows[:, index]
        totals = (*row["components"].sum(axis=0)[:3], row["magnitude"].sum(), row["fired"].sum())
        for column, total in zip(DECOMPOSITION_COLUMNS, totals, strict=True):
            metrics[f"reward_decomp/{direction}/{column}"] = _ratio(total, row["count"].sum())
        metrics[f"actions/{direction}"] = row["count"].sum() / count
    for slot, name in enumerate(EMAS):
        # The mean of the values that the EMA took in this epoch; its current value if nothing updated it.
        updates = sums["ema_counts"][:, slot].sum()
        metrics[f"emas/{name}"] = (
            sums["ema_sums"][:, slot].sum() / updates if updates else readout["emas"][:, slot].mean()
        )
    for index, name in enumerate(COMPONENTS):
        metrics[f"reward/{name}"] = rows["components"][..., index].sum() / count
        metrics[f"reward_emas/{name}"] = readout["component_emas"][:, index].mean()
    metrics["actions/fill_rate"] = activity["trades"].sum() / count
    metrics["actions/in_market"] = (activity["longs"].sum() + activity["shorts"].sum()) / count
    return metrics


def _ratio(total: float, count: float) -> float:
    return total / count if count else 0.0
