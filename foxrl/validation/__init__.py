"""One procedure for any strategy, on the real market and on null ones: folds, shards and workers."""
