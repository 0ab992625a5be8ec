# @package _global_
# The speed benchmark's workload: 104,857,600 transitions.
data:
  bars: 1048576
agent:
  forecast: false
  hidden: [128, 128]
train:
  epochs: 10
  epoch_steps: 2560
  patience: 0
  envs: 4096
  batch: 4096
  replay: 1048576
