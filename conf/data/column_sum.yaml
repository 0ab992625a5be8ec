name: column_sum
bars: 7560
