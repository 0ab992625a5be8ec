name: time_of_day
