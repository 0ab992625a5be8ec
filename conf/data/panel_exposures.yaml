name: panel_exposures
bars: 7560
