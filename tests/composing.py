"""Hydra takes longer to compose than a small run trains, and most runs here have the same defaults list."""

import copy

from hydra._internal import config_loader_impl

from foxrl.config.loader import Loader, _Repository

_create_list, _merge = config_loader_impl.create_defaults_list, Loader._compose_config_from_defaults_list
_lists, _merged = {}, {}


def compose_once():
    """Have what comes before the overrides composed once for each choice of groups, unless it takes a user's file."""
    config_loader_impl.create_defaults_list = _defaults_list
    Loader._compose_config_from_defaults_list = _config


def _defaults_list(repo, config_name, overrides_list, **options):
    choices = tuple(one.input_line for one in overrides_list if repo.group_exists(one.key_or_group))
    has_files = not isinstance(repo, _Repository) or repo._first or len(repo.get_sources()) > 3
    if has_files or "experiment" in str(choices) or "{" in str(choices):
        return _create_list(repo, config_name, overrides_list, **options)
    if (config_name, choices) not in _lists:
        _lists[config_name, choices] = _create_list(repo, config_name, overrides_list, **options)
    found = copy.copy(_lists[config_name, choices])
    found.config_overrides = [
        one for one in overrides_list if one.input_line not in choices and not one.is_sweep_override()
    ]
    return found


def _config(self, defaults, repo):
    if not any(defaults is one.defaults for one in _lists.values()):
        return _merge(self, defaults, repo)
    if id(defaults) not in _merged:
        _merged[id(defaults)] = _merge(self, defaults, repo)
    return copy.deepcopy(_merged[id(defaults)])
