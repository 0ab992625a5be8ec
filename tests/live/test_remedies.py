"""A remedy that names symbols survives a shell and Hydra."""

import subprocess

from foxrl.config.overrides import configure
from foxrl.wording import override

NAMES = ["AAA", "^GSPC", "ES=F", "NSE:TCS", "BRK.B", "BTC/USD", "0700", "7203.T", "NAN", "true", "M&M", "a b", "a,b"]
NAMES += ["it's", 'say "x"', "$SPX", "${seed}", "`id`", "ES1!", "[x]", "{y}", "a\\", "a\\'b", "株式", "#1", "*"]


def test_names_come_back_as_they_were_printed():
    for names in (*(NAMES[first::7] for first in range(7)), NAMES[:1], NAMES):
        ratios = dict.fromkeys(names, 2)
        words = f"{override('paper.accept', names)} {override('paper.split', ratios)}"
        printed = subprocess.run(["sh", "-c", f"printf '%s\\n' {words}"], capture_output=True, text=True, check=True)
        paper = configure(printed.stdout.splitlines()).paper
        assert (paper.accept, {name: float(ratio) for name, ratio in paper.split.items()}) == (names, ratios)
