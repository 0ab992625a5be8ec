# Keys, defaults and limits are the dataclasses of foxrl/config/schema.py; docs/config.md lists them.
defaults:
  - foxrl_schema
  - data: synthetic
  - reward: shaped
  - portfolio: none
  - _self_
  - optional flag: config-name # the file that --config-name names
  - experiment: null
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

hydra:
  # The folder has its own config.yaml.
  output_subdir: null
  # A name that is taken gains a number.
  run:
    dir: runs/${now:%Y-%m-%d_%H-%M-%S}_${hydra.job.name}
  sweep:
    dir: runs/${now:%Y-%m-%d_%H-%M-%S}_sweep
  # Only Hydra's lines, and not those of every library that logs.
  hydra_logging:
    root: {}
    handlers:
      console: {class: logging.StreamHandler, stream: "ext://sys.stdout"}
    loggers:
      hydra: {level: INFO, handlers: [console], propagate: false}
      hydra_plugins: {level: INFO, handlers: [console], propagate: false}
