"""`--cfg job`, `--config-path` with `--config-name`, and the user's own experiment files."""

import json
import shutil
from pathlib import Path

import pytest
import yaml

import foxrl
from foxrl.config.overrides import configure
from foxrl.config.schema import Config
from tests.commands.running import ROOT, SMALL, assert_refused, assert_same_run, bars_frame, command, finished


def shown(*arguments):
    result = command(*arguments, "--cfg", "job", "--resolve")
    assert result.status == 0, result.err
    return Config.from_dict(yaml.safe_load(result.out), Path("shown"), pytest.fail)


def write(name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text)


def test_cfg_prints_the_config_and_runs_nothing(tmp_path, unbroken):
    assert shown("train", "env.fee=0.001", "reward=pnl") == configure(["env.fee=0.001", "reward=pnl"])
    resumed = shown("train", f"resume={unbroken.path}", "train.epochs=9")
    assert (resumed.train.epochs, resumed.train.envs) == (9, 64)
    assert not list(tmp_path.iterdir())


def test_what_cfg_prints_can_be_used_again():
    given = {"reward": "reference", "reward.popart": 0.5, "data.path": "a, ${b}.csv", "data.features": ["${c}", "1e3"]}
    given |= {"portfolio": "shared", "env.fee": {"^GSPC": 1e-5, "007": 0.0}, "data.split": [2018, "2020-01-02"]}
    config = configure(given | {"study.grid": {"agent.discount": [0.5, 0.6]}, "data.day_starts": "18:00"})
    assert config.env.fee == given["env.fee"]
    write("saved.yaml", config.to_yaml())
    assert shown("study", "--config-name", "saved") == config


def test_a_runs_own_config_starts_the_same_run_anew(tmp_path, copied, unbroken):
    before = copied.files()
    result = command("train", "--config-path", copied.path, "--config-name", "config", "run_dir=new")
    assert_same_run(finished(tmp_path / "new", result), unbroken)
    assert "warning" not in result.out
    assert copied.files() == before
    changed = shown("train", f"-cp={copied.path}", "seed=5", "data=noise", "experiment=reference")
    assert (changed.seed, changed.data.name, changed.train.envs, changed.run_dir) == (5, "noise", 4096, None)


def test_a_config_of_format_1_keeps_its_agent(tmp_path):
    shutil.copytree(ROOT / "tests" / "formats" / "1", "old")
    steps = "train.epoch_steps=100"  # which that release chose by itself
    result = command("train", "-cp", "old/run", "-cn", "config.yaml", "data.path=old/bars.csv", steps, "run_dir=new")
    run = finished(tmp_path / "new", result)
    stored = json.loads(Path("old/run/summary.json").read_text())
    assert (run.summary["transitions"], run.summary["policy"]["members"]) == (stored["transitions"], 2)
    config = Config.read(run.path / "config.yaml")
    assert (config.agent.forecast, config.agent.learning_rate) == (False, 0.005)
    assert shown("study", "-cp", "old/study").study.null == "pinned"
    assert "does not use study.folds" in command("train", "-cp", "old/study", "--cfg=job").err


def test_the_config_of_a_run_on_a_dataframe_needs_its_bars_again():
    first = foxrl.train(bars_frame(600), SMALL, quiet=True)
    assert_refused(command("train", "-cp", first.run_dir), "handed over in Python", "data.path")
    again = foxrl.train(bars_frame(600), {"experiment": first.run_dir / "config.yaml"}, quiet=True)
    assert again.summary["splits"] == first.summary["splits"]


def test_an_experiment_of_the_users_own():
    write("conf/experiment/costs.yaml", "env: {fee: 5e-4}\nreward: {drawdown: 0.3}\nseed: 1")
    write(
        "conf/experiment/mine.yaml",
        "# @package _global_\ndefaults:\n  - override /data: sp500\n  - costs\n  - _self_\n"
        "seed: 2\ntrain:\n  envs: 32\n  batch: ${train.envs}\nagent.hidden: [8]\n",
    )
    expected = ["data=sp500", "env.fee=0.0005", "seed=2", "train.envs=16", "train.batch=16", "agent.hidden=[8]"]
    for named in (["experiment=conf/experiment/mine.yaml"], ["--config-dir", "conf", "+experiment=mine"]):
        assert shown("train", "train.envs=16", *named) == configure([*expected, "reward.drawdown=0.3"])
    assert shown("train", "-cd", "conf", "experiment=mine", "train.envs=16", "reward=pnl") == configure(
        [*expected, "reward=pnl"]
    )


@pytest.mark.parametrize(
    ("text", "word"),
    [
        ("train: {epoch: 3}", "mine.yaml: train.epoch is not a config key"),
        ("train: {epochs: many}", "error: train.epochs: "),
        ("data: {features: rsi}", "Give a list"),
        ("train: [", "YAML"),
        ("- 1", "does not map"),
        ("5", "mine.yaml"),
        ("defaults: [mine]", "includes itself"),
        ("defaults: [gone]", "no file"),
        ("defaults: [{data: '${oc.env:HOME}'}]", "defaults is not a plain list"),
        ("defaults: [/hydra/launcher/basic@hydra.callbacks.x]", "defaults is not a plain list"),
        ("hydra: {callbacks: {x: {_target_: theirs.make}}}", "setting of Hydra"),
        ("# @package hydra.callbacks\nx: {_target_: theirs.make}", "setting of Hydra"),
        ("hydra.sweeper.sampler: {_target_: theirs.make}", "setting of Hydra"),
        ("hydra: {job_logging: {root: {}, handlers: {x: {class: theirs.make}}}}", "setting of Hydra"),
        ("hydra: {job: {env_set: {PYTHONPATH: .}}}", "setting of Hydra"),
        ("hydra: {launcher: {setup: [touch x]}}", "setting of Hydra"),
        ("hydra: {launcher: '${study.grid}'}", "setting of Hydra"),
        ("hydra: {sweeper: {custom_search_space: theirs.make}}", "setting of Hydra"),
        ("hydra: {overrides: {task: ['strategy=theirs:make']}}", "setting of Hydra"),
        ("hydra: {sweeper: {params: {strategy: 'linear,theirs:make'}}}", "sweep it on the command line"),
        ("hydra: {sweeper: {params: {+hydra.searchpath: '[pkg://theirs]'}}}", "not a config key"),
        ("hydra: {sweeper: {params: {seed: '${tries}'}}}", "cannot be swept"),
        ("data: {timezone: '${oc.env:HOME}'}", "calls a resolver"),
        ("data: {features: ['${${device}:HOME}']}", "calls a resolver"),
        ("hydra: {run: {dir: '${oc.env:HOME}'}}", "calls a resolver"),
        ("hydra: {searchpath: ['pkg://theirs']}", "setting of Hydra"),
        ("experiment: other.yaml", "defaults list"),
        ("seed: !!python/object/apply:theirs.make []", "YAML"),
        ("strategy: theirs:make", "add strategy=theirs:make"),
        ("strategy: ${data.timezone}\ndata: {timezone: 'theirs:make'}", "add strategy=theirs:make"),
        ("agent: {network: 'theirs:make'}", "add agent.network=theirs:make"),
    ],
)
def test_a_bad_file_is_refused_and_none_imports_code(imported, text, word):
    write("mine.yaml", text)
    assert_refused(command("study", "experiment=mine.yaml", "data.bars=10"), word)
    assert not imported()


def test_code_or_a_cluster_that_is_named_again_is_used():
    write("mine.yaml", "strategy: theirs:make\nstudy: {cluster: 'tcp://127.0.0.1:1'}")
    arguments = ("study", "experiment=mine.yaml", "strategy=theirs:make")
    assert (shown(*arguments).strategy, shown(*arguments).study.cluster) == ("theirs:make", None)
    assert "add study.cluster=tcp://127.0.0.1:1" in command(*arguments, "--cfg", "job").err
    assert shown(*arguments, "study.cluster=tcp://127.0.0.1:1").study.cluster == "tcp://127.0.0.1:1"


@pytest.mark.parametrize(
    ("flags", "word"),
    [
        ("--cfg", "expected one argument"),
        ("--cfg job -m", "only one of"),
        ("--experimental-rerun config.pickle", "unpickle"),
        ("-cp gone", "not a folder"),
        ("-cn gone", "gone.yaml"),
    ],
)
def test_a_bad_flag_is_refused(flags, word):
    assert_refused(command("train", *flags.split()), word)


def test_text_stays_text(tmp_path):
    names = ["ON", "0700", "TRUE", "1e3", "1_000", "NAN", "2.50"]
    (tmp_path / "own.yaml").write_text(
        f"data:\n  timezone: -5:00\n  day_starts: 18:00\n  symbols: [{', '.join(names)}]\n  resample: null\n"
        "env:\n  allow_short: no\n  fee: {NO: 1e-3, 0700: 0.002}\n"
    )
    config = configure([f"experiment={tmp_path / 'own.yaml'}"])
    assert (config.data.timezone, config.data.day_starts, config.data.symbols) == ("-5:00", "18:00", names)
    assert (config.env.allow_short, config.env.fee) == (False, {"NO": 0.001, "0700": 0.002})
    assert configure([f"data.symbols=[{','.join(names)}]"]).data.symbols == names
    (tmp_path / "config.yaml").write_text(config.to_yaml())
    assert configure([f"experiment={tmp_path / 'config.yaml'}"]) == config
