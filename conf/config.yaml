# Keys, defaults and limits are the dataclasses of foxrl/config/schema.py; docs/config.md lists them.
defaults:
  - foxrl_schema
  - data: synthetic
  - reward: shaped
  - portfolio: none
  - _self_
