"""The stages behind `foxrl.data.load.load_bars`. Each module imports only from those listed below it.

series      a symbol's pieces as one series: sorted, adjusted, filled and resampled
symbols     which pieces are of one symbol, and its name
rows        a table's cells parsed and checked, as a piece for each symbol
columns     which column is which
contents    what a column holds, where no name says
times       a table's time column, in nanoseconds
formats     a file or a DataFrame as tables, by its format and encoding
documents   the tables in JSON
delimited   the table in CSV and its kin
header      a table's names, and where its data begins
files       a path, folder, glob or archive as bytes
settings    the options, checked
dates       dates and times of day in text
numbers     numbers in text
zones       time zones
table       cells, before they have a meaning
vocabulary  what vendors call their columns
notes       what each stage assumed, dropped or changed
"""
