name: weak_reversal
bars: 7560
