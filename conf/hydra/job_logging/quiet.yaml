# Python's own default: the commands print for themselves, and libraries only warn.
version: 1
root: {level: WARNING}
disable_existing_loggers: false
