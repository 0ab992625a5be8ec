name: weak_calendar
bars: 7560
