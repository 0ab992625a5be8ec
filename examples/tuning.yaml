# Optuna over `foxrl train`. It sees validation scores alone, and the winner is tested once, on sealed bars.
#
#   pip install 'foxrl[optuna]'
#   foxrl train experiment=tuning.yaml run_dir=runs/tuning
#   foxrl evaluate run=runs/tuning/N unseal=true             # the best trial, as the sweep's last line names it
#
# The market is a synthetic one with a planted edge. For your own, put `path` in place of `name` and `bars`.
defaults:
  - override /hydra/sweeper: optuna

data: {name: reversal, bars: 12000, holdout: 2020-02-01}
train: {epochs: 3}

hydra:
  mode: MULTIRUN
  sweeper:
    n_trials: 4
    sampler: {seed: 0}
    # Costs are not tuned: validation would merely pick the cheapest.
    params:
      agent.learning_rate: tag(log, interval(1e-4, 1e-2))
      agent.discount: interval(0.8, 0.97)
      env.stops: choice([0], [2], [4])
