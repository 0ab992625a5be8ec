"""The stages behind `foxrl.data.load.load_bars`. Each module imports only from those listed below it.

series      a symbol's pieces as one series: sorted, adjusted and filled
adjusting   prices rescaled for splits, dividends and rolls
ticks       rows that share a time, merged
symbols     which pieces or stacked tables are of one symbol, and its name
rows        a table's cells parsed and checked, as a piece for each symbol
labels      the columns of data.universe and data.group
prices      prices and volumes checked and repaired
screen      which rows are kept, dropped or refused
parts       columns that are joined into one
columns     which column is which
stated      columns of quotes, funding, multipliers and traded closes
not_prices  returns and back-adjusted prices, refused
contents    what a column holds, where no name says
times       a table's time column, in nanoseconds
periods     the day or period of a bar, and resampling
formats     a file as tables, by its format and encoding
frames      the table in a DataFrame, Parquet or Feather
workbooks   the tables in xlsx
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

Whether what was read can be a market's bars is for `foxrl.data.audit` to ask, and whether its prices
still hold a split, a dividend or a roll for `foxrl.data.events`.
"""
