name: weak_column
bars: 7560
