name: echo
bars: 7560
