"""A YAML file as plain data, whoever wrote it."""

import re
from collections.abc import Collection
from pathlib import Path
from typing import Any

import yaml

from foxrl.config.bounds import MOST_CHARACTERS, Budget
from foxrl.errors import FoxrlError

_TAG = "tag:yaml.org,2002:"
_LONGEST_NUMBER = 100


class Loader(yaml.SafeLoader):
    """Reads 1e3 as a number, as Hydra does."""


class Dumper(yaml.SafeDumper):
    """Quotes text such as 1e3."""


for _class in (Loader, Dumper):
    _class.add_implicit_resolver(f"{_TAG}float", re.compile(r"[-+]?\.?\d[\d_.]*[eE][-+]?\d+$"), "-+.0123456789")


def read_yaml(path: Path, text_keys: Collection[str] = (), key: str = "") -> dict[str, Any]:
    """Read a mapping, which stands at `key`.

    Its keys, and the values of `text_keys`, stay text: YAML would read ON as true, 0700 as 448 and -5:00 as -300.
    """
    budget = Budget(path)

    def value_of(node: yaml.Node, key: str, depth: int) -> Any:
        budget.spend(node.value if isinstance(node, yaml.ScalarNode) else "", depth)
        if not node.tag.startswith(_TAG) or "python" in node.tag:
            raise ValueError(f"it has the tag {node.tag}")
        if isinstance(node, yaml.SequenceNode):
            return [value_of(item, key, depth + 1) for item in node.value]
        if isinstance(node, yaml.ScalarNode):
            kinds = ("null",) if key in text_keys else ("null", "bool", "int", "float")
            is_text = node.tag.removeprefix(_TAG) not in kinds or len(node.value) > _LONGEST_NUMBER
            return node.value if is_text else loader.construct_object(node)
        merged: dict[str, Any] = {}
        own = {}
        for name, item in node.value:
            if name.tag == f"{_TAG}merge":
                for other in reversed(item.value) if isinstance(item, yaml.SequenceNode) else [item]:
                    merged |= value_of(other, key, depth + 1)
            elif not isinstance(name, yaml.ScalarNode) or name.value in own:
                raise ValueError(f"the key in line {name.start_mark.line + 1} is a repeat, or is no name")
            else:
                budget.spend(name.value, values=0)
                own[name.value] = value_of(item, f"{key}.{name.value}".lstrip("."), depth + 1)
        return merged | own

    try:
        with path.open(encoding="utf-8") as file:
            text = file.read(MOST_CHARACTERS + 1)
        Budget(path).spend(text, values=text.count(",") + text.count("\n"))  # before the slow parser
        document = (loader := Loader(text)).get_single_node()
        content = {} if document is None else value_of(document, key, 0)
    except FoxrlError:
        raise
    except (OSError, ValueError, TypeError, KeyError, RecursionError, yaml.YAMLError) as error:
        cause = "it is nested too deep" if isinstance(error, RecursionError) else " ".join(str(error).split())
        raise FoxrlError(f"{path} cannot be read as YAML ({cause}). Mend it, or restore it from a copy.") from None
    if not isinstance(content, dict):
        raise FoxrlError(f"{path} does not map keys to values. Write settings such as `train: {{epochs: 5}}`.")
    return content
