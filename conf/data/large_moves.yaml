name: large_moves
bars: 7560
