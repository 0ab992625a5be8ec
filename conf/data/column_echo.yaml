name: column_echo
bars: 7560
