"""The manual says what the product does."""

import json
import re
import shlex
import sys
from pathlib import Path

import gymnasium
import pytest
import yaml

import foxrl
from foxrl.cli import main
from foxrl.commands.usage import COMMANDS
from foxrl.config.schema import Config
from foxrl.config.strategies import POLICIES, STRATEGIES
from foxrl.data.synthetic import RECIPES, make_market
from foxrl.data.weak_markets import WEAK_RECIPES
from foxrl.gpu_kernels.expression import EMA_VARIABLES, FUNCTIONS, VARIABLES
from foxrl.sim.rewards import REWARDS

ROOT = Path(__file__).parents[1]
MANUAL = sorted((ROOT / "docs").glob("*.md"))
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *MANUAL]


def text_of(name):
    return (ROOT / name).read_text(encoding="utf-8")


def blocks(name, language):
    return re.findall(rf"```{language}\n(.*?)```", text_of(name), flags=re.DOTALL)


def commands_of(name):
    lines = [line for block in blocks(name, "sh") for line in block.splitlines() if line.startswith("foxrl ")]
    return [shlex.split(line, comments=True)[1:] for line in lines]


@pytest.fixture
def folder_with_bars(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    make_market("reversal", 1500).bars.to_frame().to_csv("bars.csv", index=False)
    return tmp_path


def test_every_config_key_is_listed_with_its_default():
    listed = dict(re.findall(r"^\| `([\w.]+)` \| `(.*?)` \|", text_of("docs/config.md"), flags=re.MULTILINE))
    defaults = {key: value for key, value in Config().flat().items() if not key.endswith(".name")}
    shown = {key: json.dumps(value, separators=(",", ":")).replace('"', "") for key, value in defaults.items()}
    assert listed == shown | {"data.columns": "{}"}


def test_the_rewards_page_has_the_weights_and_the_names():
    text = text_of("docs/rewards.md")
    for name, reward in REWARDS.items():
        risk, *row = re.search(rf"^\| `{name}`[^|]*\|(.*)\|$", text, flags=re.MULTILINE)[1].split("|")
        assert (None if "forecast" in risk else float(risk)) == reward.risk
        assert [*map(float, row)] == [reward.opp_cost, reward.popart, reward.shaping_scale]
    assert not [name for name in (*VARIABLES, *EMA_VARIABLES, *FUNCTIONS) if f"`{name}" not in text]


def test_each_synthetic_market_has_a_config_group_and_a_row():
    groups = {yaml.safe_load(file.read_text())["name"] for file in (ROOT / "conf" / "data").glob("*.yaml")}
    assert groups == {*RECIPES, *WEAK_RECIPES, "sp500"}
    assert not [name for name in (*RECIPES, *WEAK_RECIPES) if f"`{name}`" not in text_of("docs/synthetic-markets.md")]


def test_the_public_names_are_listed():
    text = text_of("docs/python.md")
    assert not [name for name in foxrl.__all__ if not re.search(rf"\| `{name}[(`]", text)]
    assert not [name for name in COMMANDS if not re.search(rf"`(foxrl )?{name}`", text.partition("## Python")[0])]
    assert set(re.findall(r'`"(foxrl/.*?)"`', text)) == {one for one in gymnasium.registry if one.startswith("foxrl/")}


def test_the_readme_lists_every_page():
    assert not [page.name for page in MANUAL if f"](docs/{page.name}) |" not in text_of("README.md")]


@pytest.mark.parametrize("command", ["train", "paper"])
def test_help_names_each_market_whole(command, capsys):
    assert main([command, "--help"]) == 0
    assert {*WEAK_RECIPES, "sp500"} <= set(re.findall(r"\w+", capsys.readouterr().out))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), flags=re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_source_files_and_benchmarks_that_a_page_names_exist(page):
    text = page.read_text(encoding="utf-8")
    named = re.findall(r"`(?:python )?([\w/]+\.(?:py|cu|cuh|cpp))[` ]", text)
    named += [f"benchmarks/{name}.py" for name in re.findall(r"-m benchmarks\.(\w+)", text)]
    files = [file for folder in ("foxrl", "tests", "benchmarks") for file in (ROOT / folder).rglob("*.*")]
    the_readers_own = {"mine.py", "FOLDER/markets.py"}
    assert not [name for name in set(named) - the_readers_own if not any(file.match(name) for file in files)]


@pytest.mark.slow
def test_the_python_example_runs(folder_with_bars, capsys):
    (example,) = blocks("docs/python.md", "python")
    exec(example, {})
    assert re.match(r"reversal 2020-\S+ (hold|go)", capsys.readouterr().out.splitlines()[-1])


@pytest.mark.slow
def test_the_example_of_a_strategy_goes_from_a_study_to_live_decisions(folder_with_bars, monkeypatch):
    for table in (STRATEGIES, POLICIES):
        monkeypatch.setitem(table, "fade", None)  # so that it is taken out again
    (example,) = blocks("docs/architecture.md", "python")
    exec(example, {})
    for name, verdict in (("weak_reversal", "edge"), ("daily_noise", "no_evidence")):
        run = foxrl.study(make_market(name, 4000, strength=2.5).bars, "fade", {"device": "cpu"})
        assert run.summary["study"]["verdict"] == verdict

    run = foxrl.train("bars.csv", {"device": "cpu"}, "fade")
    test, policy = run.equity.query("split == 'test'"), foxrl.load_policy(run.run_dir)
    rows = foxrl.load_bars("bars.csv").to_frame().tail(len(test))
    assert [policy.step(bar).equity for bar in rows.itertuples()] == test["equity"].tolist()
    for command in ("evaluate", "predict", "paper", "refit"):
        assert main([command, f"run={run.run_dir}", "data.path=bars.csv"]) == 0, command


def test_the_example_of_a_rule_goes_from_a_study_to_a_journal(folder_with_bars, monkeypatch):
    monkeypatch.setitem(sys.modules, "mine", None)  # so that it is taken out again
    del sys.modules["mine"]
    (example,) = blocks("docs/strategies.md", "python")
    Path("mine.py").write_text(example, encoding="utf-8")
    for command in commands_of("docs/strategies.md"):
        assert main(command) == 0, command
    assert "order" in Path("runs/trend/paper/journal.csv").read_text(encoding="utf-8")


@pytest.mark.slow
def test_the_readmes_commands_run(folder_with_bars):
    commands = commands_of("README.md")
    assert {"data", "train", "study", "compare", "predict", "paper", "refit"} <= {command[0] for command in commands}
    for command in commands:
        # A default study is minutes of CPU time.
        smaller = ["train.epochs=1", "study.folds=2", "study.seeds=1"] if command[0] == "study" else []
        assert main([*command, *smaller]) == 0, command
