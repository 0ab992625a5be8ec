"""What the user says of a file's new bars, in the `paper.*` keys, and those keys as a remedy."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from foxrl.config.schema import PaperOptions
from foxrl.errors import FoxrlError, one_line
from foxrl.live.bar import split_ratio
from foxrl.wording import override


@dataclass
class Declared:
    """The fields of PaperOptions. A symbol is taken out of each once the bar that it was meant for is traded."""

    accept: set[str] = field(default_factory=set)
    split: dict[str, float] = field(default_factory=dict)
    missing: set[str] = field(default_factory=set)
    ended: set[str] = field(default_factory=set)

    @staticmethod
    def of(options: PaperOptions, symbols: Collection[str], source: str) -> "Declared":
        """Check the keys. A symbol may be named as it is printed."""
        known = {one_line(name): name for name in symbols} | {name: name for name in symbols}
        if not isinstance(splits := options.split or {}, Mapping):
            example = override("paper.split", {min(symbols): 2})
            raise FoxrlError(f"paper.split={splits} names no symbol. Give it by symbol, as in {example}")
        if unknown := {*options.accept, *map(str, splits), *options.missing, *options.ended} - known.keys():
            raise FoxrlError(f"{min(unknown)} is not a symbol of {source}. Correct it in the paper.* keys.")
        ratios = {known[str(name)]: split_ratio(ratio, f"paper.split for {name}") for name, ratio in splits.items()}
        accept, missing, ended = ({known[x] for x in own} for own in (options.accept, options.missing, options.ended))
        return Declared(accept, ratios, missing, ended)

    def remedy(self, key: str, more: Mapping[str, float] | Collection[str]) -> str:
        """Write the keys for the next call: those that are still needed, and more symbols under one of them."""
        keys = vars(self) | {key: getattr(self, key) | (more if isinstance(more, Mapping) else set(more))}
        return " ".join(
            override(f"paper.{name}", own if isinstance(own, Mapping) else sorted(own))
            for name, own in keys.items()
            if own
        )
