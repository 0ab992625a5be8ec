name: panel_noise
bars: 7560
