format_version: 3
run_dir: /srv/formats/3/run
resume: null
run: null
runs: null
unseal: false
format: text
seed: 0
device: cpu
strategy: dqn
features: null
tries: 0
data:
  features:
  - signal
  columns:
    symbol: null
    date: null
    time: null
    open: null
    high: null
    low: null
    close: null
    adj_close: null
    volume: null
  time_format: null
  decimal: null
  timezone: null
  resample: null
  start: null
  end: null
  symbols: []
  adjust: true
  duplicates: refuse
  bad_rows: refuse
  max_gb: 2.0
  encoding: null
  label: start
  day_starts: null
  order: null
  name: file
  path: /srv/formats/3/bars.csv
  split:
  - 0.6
  - 0.2
  - 0.2
  holdout: null
  bars: 100000
  seed: 0
  allow_lookahead: false
env:
  cash: 10000.0
  sizes:
  - 0.5
  - 1.0
  orders:
  - market
  stops:
  - 0.0
  - 3.0
  take_profit: 0.0
  limit_offset: 0.0
  distance_unit: sigma
  fee: 0.0001
  maker_fee: null
  slippage: 5.0e-05
  borrow_rate: 0.02
  lot: 0.0
  allow_short: true
  commission: 0.0
  margin_rate: 0.0
  funding: 0.0
  impact: 0.0
  delay: 0
  fill: open
  stop_fill: level
  flat_overnight: false
portfolio:
  name: none
  volatility: 0.1
  max_gross: 4.0
  max_weight: null
  neutral: false
reward:
  name: shaped
  opp_cost: 0.1
  opp_rate: 0.001
  popart: 0.01
  shaping_scale: 0.1
  hold_target: 30.0
  hold_penalty: 3.0
  hold_softness: 10.0
  drawdown: 0.1
  custom: null
agent:
  hidden:
  - 16
  - 16
  network: null
  forecast: true
  trust: null
  n_step: 1
  learning_rate: 0.002
  discount: 0.9
  weight_decay: 0.1
  input_penalty: 3.0
  target_rate: 0.014
  max_gradient_norm: 10.0
  aux_weight: 2.0
  popart_rate: 0.01
  epsilon_start: 1.0
  epsilon_end: 0.4
  epsilon_epochs: 3.0
train:
  epochs: 3
  patience: 0
  max_passes: null
  epoch_steps: null
  agents: 2
  envs: 16
  batch: 32
  replay: 256
  episode_bars: 512
  stop_on_collapse: false
  diagnostics: true
  learner: auto
  memory_gb: null
study:
  folds: null
  seeds: null
  nulls: null
  stop_early: null
  'null': pinned
  window: expanding
  gap: null
  grid: null
  cluster: null
paper:
  accept: []
  split: null
  ended: []
