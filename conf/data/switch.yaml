name: switch
bars: 7560
