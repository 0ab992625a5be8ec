"""The configuration of a nautilus_trader node that trades a run's policy on Binance's testnet of futures.

    pip install nautilus_trader
    foxrl study data.path=btc_hourly.csv data.timezone=UTC env.kind=perpetual env.fee=0.0005 run_dir=runs/btc
    python nautilus_live.py runs/btc btc_hourly.csv

THIS WAS NOT RUN AGAINST A BROKER. foxrl's tests build the configuration and its strategy, and run that strategy on
nautilus's backtest engine, but never start a node. Watch it on a test account before you give it money.

The adapter reads its keys from BINANCE_FUTURES_TESTNET_API_KEY and BINANCE_FUTURES_TESTNET_API_SECRET. The account
must be in one-way mode. For another broker, replace the two clients.
"""

import argparse

from nautilus_trader.adapters.binance import (
    BINANCE,
    BinanceAccountType,
    BinanceDataClientConfig,
    BinanceExecClientConfig,
    BinanceLiveDataClientFactory,
    BinanceLiveExecClientFactory,
)
from nautilus_trader.config import (
    ImportableStrategyConfig,
    InstrumentProviderConfig,
    LiveExecEngineConfig,
    TradingNodeConfig,
)
from nautilus_trader.live.node import TradingNode
from nautilus_trader.model import InstrumentId

INSTRUMENT = "BTCUSDT-PERP.BINANCE"


def node_config(run_dir: str, history: str) -> TradingNodeConfig:
    strategy = ImportableStrategyConfig(
        strategy_path="foxrl.integrations.nautilus:PolicyStrategy",
        config_path="foxrl.integrations.nautilus:PolicyStrategyConfig",
        config={
            "run_dir": run_dir,
            "bar_types": [f"{INSTRUMENT}-1-HOUR-LAST-EXTERNAL"],
            "cash": 5000,  # of the account, what this policy trades with
            "history": history,  # the bars since its last one are requested from the venue
            "state_path": "btc_state.json",
            # After a restart, these two give the strategy its orders and its position back.
            "order_id_tag": "001",
            "external_order_claims": [INSTRUMENT],
        },
    )
    provider = InstrumentProviderConfig(load_ids=frozenset([InstrumentId.from_str(INSTRUMENT)]))
    client = {"account_type": BinanceAccountType.USDT_FUTURES, "testnet": True, "instrument_provider": provider}
    return TradingNodeConfig(
        trader_id="FOXRL-001",
        strategies=[strategy],
        data_clients={BINANCE: BinanceDataClientConfig(**client)},
        exec_clients={BINANCE: BinanceExecClientConfig(**client)},
        exec_engine=LiveExecEngineConfig(reconciliation=True),
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("run_dir")
    parser.add_argument("history", help="a file of the latest bars, for the warm-up")
    node = TradingNode(node_config(**vars(parser.parse_args())))
    node.add_data_client_factory(BINANCE, BinanceLiveDataClientFactory)
    node.add_exec_client_factory(BINANCE, BinanceLiveExecClientFactory)
    node.build()
    try:
        node.run()
    finally:
        node.dispose()
