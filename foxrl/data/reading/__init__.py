"""The stages behind `foxrl.data.load.load_bars`.

`files` finds and unpacks; `formats` turns each file into a `Table` of cells (through `text`, `workbook`, `documents`
or `frames`); `layout` gives the columns their roles; `rows` parses and checks them (through `times`, `numbers` and
`prices`); `assemble` makes a series of each symbol's rows; `selection` narrows and resamples. Each stage reports what
it assumed or changed to `Notes`.
"""
