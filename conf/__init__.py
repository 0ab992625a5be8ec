"""Hydra config groups, installed as `foxrl.conf`."""
