"""Read bars from a clean CSV, Parquet or Feather file, or from a DataFrame."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from foxrl.data.bars import PRICES, Bars, Series
from foxrl.data.options import ReadOptions
from foxrl.errors import FoxrlError


def load_bars(source: str | Path | pd.DataFrame | Bars, **options: Any) -> Bars:
    """Read bars. The options are the fields of `ReadOptions`."""
    settings = ReadOptions(**options)
    if isinstance(source, Bars):
        return source
    if isinstance(source, pd.DataFrame):
        frame, name = source.reset_index(), "data"
    else:
        path = Path(source)
        if not path.is_file():
            raise FoxrlError(f"{path}: no such file.")
        readers: dict[str, Any] = {".parquet": pd.read_parquet, ".feather": pd.read_feather}
        frame, name = readers.get(path.suffix, pd.read_csv)(path).reset_index(), path.name.split(".")[0]
    frame = frame.rename(columns=lambda column: str(column).lower())
    when = next(column for column in ("time", "date", "datetime", "timestamp", "index") if column in frame)
    times = pd.to_datetime(frame[when])
    zoned = times.dt.tz is not None
    frame = frame.assign(time=times.dt.tz_convert(None) if zoned else times).sort_values("time")
    frame = frame.assign(symbol=frame.get("symbol", frame.get("ticker", name)), volume=frame.get("volume", 0.0))
    series = tuple(
        Series(
            str(symbol),
            rows["time"].to_numpy("datetime64[ns]"),
            *(rows[column].to_numpy(np.float64) for column in (*PRICES, "volume")),
            rows[[feature.lower() for feature in settings.features]].to_numpy(np.float64),
        )
        for symbol, rows in frame.groupby("symbol")
    )
    return Bars(series, tuple(settings.features), zoned, "DataFrame" if name == "data" else str(source))
