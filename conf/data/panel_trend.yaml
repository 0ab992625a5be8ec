name: panel_trend
bars: 7560
