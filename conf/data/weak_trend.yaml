name: weak_trend
bars: 7560
