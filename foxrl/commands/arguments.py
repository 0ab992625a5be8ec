"""The command line, taken apart. Hydra's flags for config files become `experiment=` overrides."""

from pathlib import Path

from foxrl.errors import FoxrlError

_SHORT = {
    "-h": "--help",
    "-m": "--multirun",
    "-c": "--cfg",
    "-cp": "--config-path",
    "-cn": "--config-name",
    "-cd": "--config-dir",
}
# With an example of each one's value.
_VALUED = {"--cfg": "job", "--config-path": "DIR", "--config-name": "config", "--config-dir": "DIR"}
_FOLDERS = ("--config-path", "--config-dir")
# The values that --cfg prints are always resolved.
_PLAIN = ("--help", "--version", "--multirun", "--resolve")


class Arguments:
    def __init__(self, arguments: list[str]) -> None:
        self.flags: dict[str, str] = {}  # by their long names
        self.unknown: list[str] = []
        self._words: list[str] = []
        rest = iter(arguments)
        for argument in rest:
            flag, joined, value = argument.partition("=")
            flag = _SHORT.get(flag, flag)
            if flag in _VALUED:
                value = value if joined else next(rest, "")
                if not value or value.startswith("-"):
                    raise FoxrlError(f"{flag} needs a value, as in {flag} {_VALUED[flag]}.")
                self.flags[flag] = value
            elif flag in _PLAIN and not joined:
                self.flags[flag] = ""
            else:
                (self.unknown if argument.startswith("-") else self._words).append(argument)
        self.command = self._words.pop(0) if self._words else ""

    def overrides(self) -> list[str]:
        found = [self._located(word) for word in self._words]
        if "--config-path" not in self.flags and "--config-name" not in self.flags:
            return found
        name = self.flags.get("--config-name", "config")
        name += "" if name.endswith((".yaml", ".yml")) else ".yaml"
        folders = self._folders() or [Path()]
        file = next((folder / name for folder in folders if (folder / name).is_file()), folders[0] / name)
        return [f"experiment={file}", *found]

    def _folders(self) -> list[Path]:
        folders = {flag: Path(self.flags[flag]).expanduser() for flag in _FOLDERS if flag in self.flags}
        for flag, folder in folders.items():
            if not folder.is_dir():
                raise FoxrlError(f"{flag} {folder} is not a folder. Name the folder that holds the YAML files.")
        return list(folders.values())

    def _located(self, override: str) -> str:
        """Look for the file of `experiment=NAME` as Hydra does, under `experiment` in each folder of configs."""
        key, _, names = override.partition("=")
        if key.lstrip("+") != "experiment":
            return override

        def locate(name: str) -> str:
            files = (folder / "experiment" / f"{name}.yaml" for folder in self._folders())
            return str(next((file for file in files if file.is_file()), name))

        return f"experiment={','.join(map(locate, names.split(',')))}"
