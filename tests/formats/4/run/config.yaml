format_version: 4
run_dir: /srv/formats/4/run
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
  lag: null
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
    dividend: null
    split: null
    delisting: null
    contract: null
    unadjusted_close: null
    multiplier: null
    funding: null
    bid: null
    ask: null
  time_format: null
  decimal: null
  timezone: null
  resample: null
  start: null
  end: null
  symbols: []
  adjust: true
  literal: false
  duplicates: refuse
  bad_rows: refuse
  max_gb: 2.0
  encoding: null
  label: start
  day_starts: null
  order: null
  name: file
  path: /srv/formats/4/bars.csv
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
  lot: null
  allow_short: true
  commission: 0.0
  margin_rate: 0.05
  funding: null
  impact: 0.0
  delay: 0
  fill: open
  stop_fill: level
  flat_overnight: false
  max_drawdown: null
  kind: null
  multiplier: null
  cash_rate: 0.0
portfolio:
  name: none
  volatility: 0.1
  max_gross: 4.0
  max_weight: null
  neutral: false
reward:
  name: shaped
  risk: null
  opp_cost: 0.1
  opp_rate: 0.001
  popart: 0.001
  cap_profit: 5.0
  cap_loss: 10.0
  shaping_scale: 0.1
  hold_target: 30.0
  hold_penalty: 3.0
  hold_softness: 10.0
  drawdown: 0.0
  custom: null
  target:
    hold_pct: 0.7
agent:
  hidden:
  - 16
  - 16
  network: null
  forecast: true
  trader: true
  trust: null
  n_step: 1
  learning_rate: null
  discount: null
  weight_decay: null
  input_penalty: 3.0
  target_rate: null
  max_gradient_norm: 10.0
  aux_weight: null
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
