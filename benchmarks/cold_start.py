"""Seconds from a new process to 85% of the informed rule's test Sharpe ratio on the reversal market, as JSON.

python -m benchmarks.cold_start DEVICE
"""

import json
import sys
import time

import psutil

from benchmarks.trials import Launch, Trial, informed_sharpe
from foxrl.config.schema import Config
from foxrl.data.synthetic import make_market
from foxrl.gpu_kernels.devices import choose_backend, gpu_obstacle

GOAL = 0.85


def main(device: str) -> None:
    born = psutil.Process().create_time()
    gpu_obstacle()  # imports CuPy, where there is a GPU
    imported = time.time()
    market, config = make_market("reversal"), Config()
    launch = Launch([Trial(market.bars, config)], choose_backend(device)[0])
    course = launch.dqn.course(launch.market, launch.jobs)
    waves = course.waves(1)
    ready = time.time()
    informed, share, epochs = informed_sharpe(market, config), 0.0, 0
    while share < GOAL and waves.advance():
        epochs = waves.trainer.run_epoch().number
        share = launch.results(course.fitted(waves.best()))[0]["sharpe"] / informed
    seconds = {"imports": imported - born, "to_first_epoch": ready - imported, "total": time.time() - born}
    print(json.dumps({**seconds, "epochs": epochs, "share": share}))


if __name__ == "__main__":
    main(sys.argv[1])
