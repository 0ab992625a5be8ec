name: weak_volume
bars: 7560
