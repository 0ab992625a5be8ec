name: wave
bars: 7560
