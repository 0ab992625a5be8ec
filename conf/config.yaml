# Keys, defaults and limits are the dataclasses of foxrl/config/schema.py; docs/config.md lists them.
defaults:
  - foxrl_schema
  - data: synthetic
  - reward: shaped
  - portfolio: none
  - _self_
  - optional flag: config-name # the file that --config-name names
  - experiment: null
  - override hydra/job_logging: quiet

hydra:
  # The folder has its own config.yaml.
  output_subdir: null
  # A name that is taken gains a number.
  run:
    dir: runs/${now:%Y-%m-%d_%H-%M-%S}_${hydra.job.name}
  sweep:
    dir: runs/${now:%Y-%m-%d_%H-%M-%S}_sweep
