name: extremes
bars: 7560
