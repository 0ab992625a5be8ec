name: panel_value
bars: 7560
