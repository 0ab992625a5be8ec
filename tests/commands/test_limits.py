"""Absurd settings are refused, and large ones within the limits are not."""

import itertools
from pathlib import Path

import pytest

import foxrl
from foxrl.config.overrides import configure
from tests.commands.running import assert_refused, command


def tower(first, next_of, levels=40):
    return "\n".join([first, *(next_of(level, level - 1) for level in range(1, levels))])


def in_grid(text):
    return "study:\n  grid:\n    " + text.replace("\n", "\n    ")


FILES = {
    "aliases": (tower("a0: &a0 [x]", lambda n, m: f"a{n}: &a{n} [{f'*a{m},' * 9}]", 10), "20,000 values"),
    "merges": (tower("a0: &a0 {x: 1}", lambda n, m: f"a{n}: &a{n} {{<<: [*a{m},*a{m}]}}", 30), "20,000 values"),
    "long aliases": (f"a: &a {'x' * 5000}\nb: [{'*a,' * 300}]", "1,000,000 characters"),
    "own alias": ("env: &a {fee: *a}", "holds itself"),
    "brackets": ("seed: " + "[" * 500 + "]" * 500, "deep"),
    "indents": ("".join(f"{' ' * n}a:\n" for n in range(600)), "deep"),
    "size": ("#" * 1_000_001, "1,000,000 characters"),
    "values": ("seed: [" + "1," * 30_000 + "]", "20,000 values"),
    "digits": ("seed: 1" + ":1" * 100_000, "seed"),
}
REFERENCES = {
    "text": tower("a0: x", lambda n, m: f"a{n}: ${{.a{m}}}${{study.grid.a{m}}}", 30),
    "lists": tower("a0: [x]", lambda n, m: f"a{n}: ['${{..a{m}}}', '${{study.grid[a{m}]}}']", 30),
    "circle": "a: ${.b}\nb: ${.a}",
}


@pytest.mark.parametrize("name", FILES)
def test_an_absurd_file_is_refused_also_as_a_runs_config(name):
    text, word = FILES[name]
    Path("config.yaml").write_text(text)
    assert_refused(command("train", "experiment=config.yaml"), word)
    assert_refused(command("train", "resume=."), word)


@pytest.mark.parametrize("name", REFERENCES)
def test_interpolations_that_double_are_refused(name):
    Path("mine.yaml").write_text(in_grid(REFERENCES[name]))
    assert_refused(command("train", "experiment=mine.yaml"), "An interpolation")


@pytest.mark.parametrize("reference", ["${{study.grid.a{}}}", "${{oc.select:study.grid.a{}}}"])
def test_so_are_typed_ones(reference):
    doubling = [f"study.grid.a{n + 1}={reference.format(n) * 2}" for n in range(30)]
    assert_refused(command("study", "study.grid.a0=x", *doubling), "An interpolation")


@pytest.mark.parametrize("included", ["[f{0}, f{0}]", "[f{0}, g{0}]"])
def test_files_that_include_each_other_twice_over_are_refused(included):
    for name, level in itertools.product("fg", range(30)):
        Path(f"{name}{level}.yaml").write_text(f"defaults: {included.format(level + 1)}" if level < 29 else "seed: 1")
    assert_refused(command("train", "experiment=f0.yaml"), "over 50 times")


@pytest.mark.parametrize(
    ("overrides", "word"),
    [
        ("seed=range(0,1000000000)", "1,024 jobs"),
        (f"seed=shuffle(range(0,{10**30}))", "1,024 jobs"),
        ("env.fee=range(0,1,1e-300)", "1,024 jobs"),
        ("env.fee=range(0,inf)", "1,024 jobs"),
        ("env.fee=range(0,nan)", "no value"),
        ("seed=range(0,5,0)", "no value"),
        ("seed=range(100) data.seed=range(100) tries=range(100)", "1,024 jobs"),
        ("hydra/launcher=joblib hydra.launcher.n_jobs=1025", "1,024 jobs"),
        ("seed=range(1000) data=glob(*)", "1,024 jobs"),
        ("hydra/sweeper=optuna hydra.sweeper.n_trials=1000000000", "1,024 jobs"),
        ("hydra/sweeper=optuna hydra/sweeper/sampler=grid seed=range(0,1000000000)", "1,024 jobs"),
        ("env.sizes=" + "[" * 500 + "]" * 500, "32 deep"),
        ("seed=" + "int(" * 500 + "1" + ")" * 500, "32 deep"),
        ("reward.custom=" + "(" * 500 + "1" + ")" * 500, "32 deep"),
        ("seed=" + "${" * 500 + "a" + "}" * 500, "32 deep"),
        ("env.sizes=['" + "]" * 500 + "'," + "[" * 500 + "]" * 501, "32 deep"),
        ("seed=" + "1," * 30_000 + "1", "20,000 values"),
        ("seed=" + "9" * 5000, "digits"),
        ("study.grid" + ".a" * 500 + "=1", "32 deep"),
    ],
    ids=lambda text: text[:30],
)
def test_absurd_overrides_are_refused(tmp_path, overrides, word):
    assert_refused(command("train", "-m", *overrides.split()), word)
    assert not list(tmp_path.iterdir())


def test_so_is_a_sweep_that_a_file_asks_for():
    Path("mine.yaml").write_text("hydra: {mode: MULTIRUN, sweeper: {params: {seed: 'range(0,1000000000)'}}}")
    assert_refused(command("train", "experiment=mine.yaml"), "1,024 jobs")


def test_so_are_absurd_values_in_python():
    circle = []
    circle.append(circle)
    for value, word in ((circle, "holds itself"), (itertools.count(), "20,000"), (range(10**12), "20,000")):
        with pytest.raises(foxrl.FoxrlError, match=word):
            foxrl.train(overrides={"env.stops": value})


def test_ordinary_aliases_includes_and_references_pass():
    Path("base.yaml").write_text("env: {fee: &costs {A: 1e-3, B: 2e-3}, slippage: {<<: *costs, B: 0}}")
    Path("mine.yaml").write_text("defaults: [base, base]\nseed: 3\ndata: {seed: '${seed}'}\ntries: ${data.seed}")
    config = configure({"experiment": "mine.yaml", "env.commission": {f"S{n}": 0.01 for n in range(1000)}})
    assert (config.env.slippage, config.tries, len(config.env.commission)) == ({"A": 0.001, "B": 0}, 3, 1000)
