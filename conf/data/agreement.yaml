name: agreement
bars: 7560
