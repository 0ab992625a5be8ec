"""`foxrl export`: a run's policy as an ONNX model, and a description of it."""

from foxrl.agents.sizing.actions import ActionPolicy
from foxrl.commands.policy_inputs import named_run
from foxrl.commands.request import Request
from foxrl.config.overrides import Given
from foxrl.errors import FoxrlError
from foxrl.files import replacing, write_json
from foxrl.live.guards import ABSTAINS
from foxrl.store.folder import stored_config
from foxrl.store.policy import StoredPolicy, read_policy


def export(overrides: Given) -> None:
    request = Request("export", overrides)
    folder, console = named_run(request), request.console
    stored_config(folder, "run")  # refuses what is not a run
    for key, name in read_policy(folder)["code"].items():
        if key != "features":
            raise FoxrlError(
                f"{folder} was trained with {key}={name}, and only foxrl's built-in network and forecast can be "
                "exported. Use foxrl.load_policy."
            )
    stored = StoredPolicy.load(folder, features=request.code("features"))
    if not isinstance(stored.policy, ActionPolicy):
        raise FoxrlError(
            f"{folder} holds a portfolio's policy, whose weights depend on all its symbols and on their history, so it "
            "has no ONNX form. Use foxrl.load_policy, or train with portfolio=none."
        )
    try:
        from foxrl.live.onnx_graph import build_model, describe_model
    except ImportError as error:
        raise FoxrlError(f"Export needs onnx ({error}). Run `pip install onnx` (the extra onnx).") from None

    with replacing(folder / "policy.onnx") as partial:
        partial.write_bytes(build_model(stored.policy, stored.trading, len(stored.feature_names)).SerializeToString())
    write_json(folder / "policy.json", describe_model(stored))
    console.say(f"model: {folder / 'policy.onnx'}")
    console.say(f"its inputs and outputs: {folder / 'policy.json'}")
    if stored.policy.abstains:
        console.warn(ABSTAINS)
