name: daily_noise
bars: 7560
