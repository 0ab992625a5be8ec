name: panel_reversal
bars: 7560
