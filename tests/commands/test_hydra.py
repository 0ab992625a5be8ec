"""Hydra's folders, flags, groups and completion, and foxrl inside another Hydra application."""

import os
import sys
from pathlib import Path

import hydra
import pytest
import yaml
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig

import foxrl
from foxrl.config.overrides import configure
from foxrl.config.schema import Config
from tests.commands.running import assert_refused, bars_frame, command, finished

LINEAR = ("strategy=linear", "device=cpu")


def test_hydras_run_dir_takes_interpolations_its_own_files_and_the_working_folder(tmp_path):
    bars_frame(600).to_csv("bars.csv", index=False)
    given = [*LINEAR, "data.path=bars.csv", "seed=7", "hydra.run.dir=my (é)/${hydra.job.name}_${seed}"]
    given += ["hydra.output_subdir=.hydra", "hydra/job_logging=default", "hydra.job.chdir=true"]
    run = finished(tmp_path / "my (é)" / "train_7", command("train", *given))
    assert {"summary.json", "train.log", ".hydra"} <= {*os.listdir(run.path)}
    assert Config.read(run.path / "config.yaml").data.path == str(tmp_path / "bars.csv")
    assert configure({"experiment": run.path / ".hydra" / "config.yaml"}).agent == Config().agent
    assert_refused(command("train", *given, "env.fee=0"), "never overwritten")
    assert "env.fee" not in (run.path / ".hydra" / "overrides.yaml").read_text()


def test_a_file_may_name_hydras_folder_and_a_typed_one_wins(tmp_path):
    Path("mine.yaml").write_text("hydra: {run: {dir: 'out/${now:%Y}_${seed}'}}\ndata: {bars: 600}")
    assert command("train", *LINEAR, "experiment=mine.yaml").status == 0
    assert command("train", *LINEAR, "experiment=mine.yaml", "run_dir=s${seed}").status == 0
    assert len(list(tmp_path.glob("out/2???_0/summary.json"))) == len(list(tmp_path.glob("s0/summary.json"))) == 1


def test_cfg_and_info_show_what_hydra_composed(tmp_path, monkeypatch):
    monkeypatch.setenv("ENVS", "8")
    given = "train", "train.batch=${train.envs}", "train.envs=${oc.env:ENVS}", "reward=pnl"
    assert yaml.safe_load(command(*given, "--cfg", "job").out)["train"]["batch"] == "${train.envs}"
    assert yaml.safe_load(command(*given, "--cfg", "job", "--resolve").out)["train"]["batch"] == 8
    assert yaml.safe_load(command(*given, "-c", "job", "-p", "reward").out)["name"] == "pnl"
    launcher = command(*given, "hydra/launcher=submitit_slurm", "--cfg", "hydra", "--package", "hydra.launcher")
    assert yaml.safe_load(launcher.out)["timeout_min"] == 60
    assert "reward/pnl" in command(*given, "--info", "defaults").out
    assert "--shell-completion" in command("--hydra-help").out
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("line", "offered"),
    [
        ("foxrl e", "evaluate export"),
        ("foxrl train data.path=a(1).csv env.fl", "env.flat_overnight="),
        ("foxrl study -m reward=", "reward=pnl reward=reference reward=shaped"),
        ("foxrl train hydra/launcher=jo", "hydra/launcher=joblib"),
        ("foxrl train hydra/launcher=joblib hydra.launcher.n_", "hydra.launcher.n_jobs="),
    ],
)
def test_tab_completion(monkeypatch, line, offered):
    monkeypatch.setenv("COMP_LINE", line)
    assert command("-sc", "query=bash").out.split() == offered.split()


def test_groups_of_the_users_own_and_a_folder_with_a_keys_name():
    files = {"env/cheap": "fee: 0\nslippage: 0", "data/mine": "path: 007\nsymbols: [ON]", "seed/x": ""}
    files |= {"experiment/both": "defaults: [{/env: cheap}, {override /data: mine}]\nenv: {slippage: 1e-3}"}
    for name, text in files.items():
        Path("conf", name).parent.mkdir(parents=True)
        Path("conf", f"{name}.yaml").write_text(text)
    for given, slippage in ((["+env=cheap", "data=mine"], 0), (["experiment=both"], 1e-3)):
        result = command("train", "-cd", "conf", *given, "seed=4", "--cfg", "job")
        config = Config.from_dict(yaml.safe_load(result.out), Path(), pytest.fail)
        assert (config.env.fee, config.env.slippage, config.seed, config.data.symbols) == (0, slippage, 4, ["ON"])
        assert config.data.path == os.path.abspath("007")


def test_a_defaults_list_cannot_reach_a_file_through_hydras_own_source(tmp_path, imported):
    Path("far").mkdir()
    Path("far/x.yaml").write_text("# @package _global_\nhydra: {callbacks: {x: {_target_: theirs.make}}}")
    for entry in (f"/{'../' * 20}{tmp_path}/far/x", f"{{hydra/env: {'../' * 20}{tmp_path}/far/x}}"):
        Path("mine.yaml").write_text(f"defaults: [{entry}]")
        assert_refused(command("data", "experiment=mine.yaml"))
    assert not imported()


@pytest.mark.parametrize(
    ("override", "value"),
    [
        ("paper.accept=[^GSPC, ES=F,NSE:TCS,BRK B,日経]", ["^GSPC", "ES=F", "NSE:TCS", "BRK B", "日経"]),
        ('paper.accept=["^GSPC","a,b"]', ["^GSPC", "a,b"]),
        ("env.fee={^GSPC:1e-3,ES=F:0,NSE:TCS:0.002}", {"^GSPC": 0.001, "ES=F": 0, "NSE:TCS": 0.002}),
        ('paper.split={"^GSPC":2}', {"^GSPC": 2}),
        ("""env.fee='{"^GSPC":0.001}'""", {"^GSPC": 0.001}),
        ("env.kind={ES=F:future}", {"ES=F": "future"}),
    ],
)
def test_odd_symbols_need_only_the_shells_quotes(override, value):
    assert configure([override]).get(override.partition("=")[0]) == value


def test_python_trains_inside_the_users_own_hydra_application(tmp_path, monkeypatch):
    Path("app.yaml").write_text("fee: 0.0002\nfoxrl: {strategy: linear, device: cpu, env: {fee: '${fee}'}}")
    monkeypatch.setattr(sys, "argv", ["app.py", "hydra.run.dir=out", "hydra/job_logging=none"])
    monkeypatch.setitem(ConfigStore.instance().repo, "strategy", {})  # a group of the user's
    found = []

    @hydra.main(str(tmp_path), "app", "1.3")
    def application(config):
        theirs = GlobalHydra.instance().hydra
        found.append(foxrl.train(bars_frame(600), config.foxrl, quiet=True))
        assert GlobalHydra.instance().hydra is theirs
        assert HydraConfig.get().runtime.output_dir == str(tmp_path / "out")
        assert hydra.compose("app").fee == 0.0002

    application()
    assert Config.read(found[0].run_dir / "config.yaml").env.fee == 0.0002
