"""Any number of agents, trained as one population after another if they do not fit in memory together."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from numpy.typing import NDArray

from foxrl.agents.dqn.population import AgentSpec
from foxrl.agents.dqn.trainer import Trainer
from foxrl.agents.qnet.trained import TrainedAgents

_FINISHED = "finished."


class AgentBatches:
    """`while waves.advance(): waves.trainer.run_epoch()` trains them all. `state` is a checkpoint's, to go on from."""

    def __init__(
        self,
        make_trainer: Callable[[Sequence[AgentSpec]], Trainer],
        members: Sequence[AgentSpec],
        at_once: int,
        state: Mapping[str, NDArray[Any]] | None = None,
    ) -> None:
        self.members, self._make_trainer, self._at_once = members, make_trainer, at_once
        self._finished = [TrainedAgents.read(state, _FINISHED)] if state and self.has_finished_one(state) else []
        self.trainer = make_trainer(members[self.first :][: len(state["progress"]) if state else at_once])
        if state:
            self.trainer.restore(state)

    @staticmethod
    def has_finished_one(state: Mapping[str, NDArray[Any]]) -> bool:
        return f"{_FINISHED}weights" in state

    @property
    def first(self) -> int:
        """The place of the present wave's first agent."""
        return sum(map(len, self._finished))

    def advance(self, cut_short: bool = False) -> bool:
        """Whether `trainer` has an epoch to make. Once its wave is over, or cut short, it becomes the next wave's."""
        if self.trainer.active.any() and not cut_short:
            return True
        if self.first + len(self.trainer.members) == len(self.members):
            return False
        self._finished.append(self.trainer.best())
        del self.trainer  # its buffers make room for the next wave's
        self.trainer = self._make_trainer(self.members[self.first :][: self._at_once])
        return True

    def best(self) -> TrainedAgents:
        return TrainedAgents.joined([*self._finished, self.trainer.best()])

    def state(self) -> dict[str, NDArray[Any]]:
        finished = vars(TrainedAgents.joined(self._finished)) if self._finished else {}
        return self.trainer.state() | {_FINISHED + name: array for name, array in finished.items()}
