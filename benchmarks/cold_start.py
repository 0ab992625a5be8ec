"""Seconds from a new process to 85% of the informed rule's test Sharpe ratio on the reversal market, as JSON.

python -m benchmarks.cold_start DEVICE
"""

import json
import sys
import time

import psutil

from benchmarks.trials import Launch, Trial, informed_sharpe
from foxrl.agents.dqn.waves import Waves
from foxrl.agents.run_stats import RunStats
from foxrl.agents.strategy import Monitor
from foxrl.config.schema import Config
from foxrl.data.synthetic import SyntheticMarket, make_market
from foxrl.gpu_kernels.devices import choose_backend, gpu_obstacle

GOAL = 0.85


class UntilGoal(Monitor):
    """Tests the policy after each epoch, and stops once it has reached the goal."""

    def __init__(self, launch: Launch, market: SyntheticMarket, config: Config) -> None:
        super().__init__(RunStats())
        self._launch, self._market, self._config = launch, market, config
        self.share, self.epochs = 0.0, 0

    def follow(self, training: Waves) -> None:
        self.ready = time.time()
        informed = informed_sharpe(self._market, self._config)
        while self.share < GOAL and training.advance():
            training.run_epoch()
            self.epochs += 1
            self.share = self._launch.results(training.fits(training.trainer.best()))[0]["sharpe"] / informed
        self.done = time.time()


def main(device: str) -> None:
    born = psutil.Process().create_time()
    gpu_obstacle()  # imports CuPy, where there is a GPU
    imported = time.time()
    market, config = make_market("reversal"), Config()
    launch = Launch([Trial(market.bars, config)], choose_backend(device)[0])
    launch.run(monitor := UntilGoal(launch, market, config))
    seconds = {"imports": imported - born, "to_first_epoch": monitor.ready - imported, "total": monitor.done - born}
    print(json.dumps({**seconds, "epochs": monitor.epochs, "share": monitor.share}))


if __name__ == "__main__":
    main(sys.argv[1])
