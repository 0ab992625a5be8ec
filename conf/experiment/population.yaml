# @package _global_
# The reference workload's network and market, for 1,024 small agents.
data:
  bars: 1048576
agent:
  forecast: false
  hidden: [128, 128]
train:
  epochs: 4
  epoch_steps: 2560
  patience: 0
  agents: 1024
  envs: 256
  batch: 256
  replay: 32768
