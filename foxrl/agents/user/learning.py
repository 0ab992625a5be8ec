"""The user's strategies that learn a model, and how such a model is stored with no pickle."""

import io
import tempfile
import zipfile
from abc import abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from foxrl.agents.policy import Content
from foxrl.agents.strategy import Job, Member
from foxrl.agents.user.calling import callable_or_refuse, users_code
from foxrl.agents.user.fingerprint import bars_content, read_bars
from foxrl.agents.user.own import OwnPolicy, OwnStrategy, bars_of
from foxrl.data.splits import Packed, shifted, table_of
from foxrl.errors import FoxrlError
from foxrl.sim.market import MarketData

Save = Callable[[Any, Path], object]
Load = Callable[[Path], Any]


class LearningStrategy(OwnStrategy):
    """Its model is stored by the user's `save` and `load`, or else as the bars and the seed to fit it again from."""

    def __init__(self, code: object, save: Save | None, load: Load | None) -> None:
        super().__init__(code)
        if save is not None or load is not None:
            callable_or_refuse(save, "Beside load=, save=")
            callable_or_refuse(load, "Beside save=, load=")
        self._save, self._load = save, load

    @abstractmethod
    def learn(self, market: MarketData, job: Job) -> Any:
        """Fit the job's model."""

    def pack(self, model: Any, market: MarketData, job: Job) -> Content:
        if self._save:
            return {"archive": np.frombuffer(self._archive(self._save, model), np.uint8)}
        (train, validation, seed), shift = job.members[0], -market.panel(job.past).first_series
        windows = [table_of(shifted(window, shift)) for window in (train, validation, job.past)]
        bars = bars_content(bars_of(market, job.past))
        return {"bars": bars, "windows": windows, "seed": seed, "setting": job.setting}

    def unpack(self, packed: Mapping[str, Any]) -> Any:
        if "archive" in packed:
            return self._restore(packed["archive"].tobytes())
        train, validation, past = map(Packed, packed["windows"])
        job = Job([Member(train, validation, packed["seed"])], past, packed["setting"], fold="the saved policy's fit")
        return self.learn(MarketData(read_bars(packed["bars"]), self.inputs), job)

    def _archive(self, save: Save, model: Any) -> bytes:
        with tempfile.TemporaryDirectory() as folder:
            with users_code(self, "in save="):
                save(model, Path(folder))
            with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
                for file in sorted(Path(folder).rglob("*")):
                    archive.write(file, file.relative_to(folder))
        return content.getvalue()

    def _restore(self, archive: bytes) -> Any:
        if self._load is None:
            raise FoxrlError(f"The policy's model was stored by save=. Give {self} its save= and load= again.")
        with tempfile.TemporaryDirectory() as folder, users_code(self, "in load="):
            zipfile.ZipFile(io.BytesIO(archive)).extractall(folder)
            return self._load(Path(folder))


@dataclass(frozen=True, eq=False, kw_only=True)
class LearnedPolicy(OwnPolicy):
    strategy: LearningStrategy
    learned: Any = None  # the model, unless it is yet to be unpacked

    @cached_property
    def model(self) -> Any:
        if self.learned is not None or self.saved is None:
            return self.learned
        return self.strategy.unpack(self.saved["model"])

    def _if_changed(self) -> str:
        if self.saved is None or "bars" not in self.saved["model"]:
            return super()._if_changed()
        return (
            "Its model was fitted again, since it had no save= and load=. Give it as it was, with every random number "
            "from its seed; or train a new run with save= and load=."
        )
