"""Optuna over `foxrl.train`. It sees validation scores alone, and the winner is tested once, on sealed bars.

    pip install optuna
    python tuning.py [TRIALS]

The market is a synthetic one with a planted edge. For your own, put "data.path" in place of "data" and "data.bars".
"""

import sys

import optuna

import foxrl

TRIALS = int(sys.argv[1]) if len(sys.argv) > 1 else 4
# Costs are not tuned: validation would merely pick the cheapest.
FIXED = {"data": "reversal", "data.bars": 12_000, "data.holdout": "2020-02-01", "train.epochs": 3}


def objective(trial: optuna.Trial) -> float:
    tuned = {
        "agent.learning_rate": trial.suggest_float("learning_rate", 1e-4, 1e-2, log=True),
        "agent.discount": trial.suggest_float("discount", 0.8, 0.97),
        "env.stops": [trial.suggest_categorical("stop", [0.0, 2.0, 4.0])],
    }
    run = foxrl.train(overrides=FIXED | tuned, quiet=True)
    trial.set_user_attr("run_dir", str(run.run_dir))
    # A policy that stays flat has no Sharpe ratio. A look at the test split here would spoil it as a test.
    return run.summary["splits"]["validation"]["sharpe"] or 0.0


search = optuna.create_study(direction="maximize", sampler=optuna.samplers.TPESampler(seed=0))
search.optimize(objective, n_trials=TRIALS)
print(f"best: {search.best_params}, with a validation Sharpe ratio of {search.best_value:.2f}")

final = foxrl.evaluate(search.best_trial.user_attrs["run_dir"], overrides={"unseal": True}, quiet=True)
print(final.summary["diagnosis"]["headline"])
print(f"return on the sealed bars, after costs: {final.summary['splits']['test']['total_return']:+.2%}")
