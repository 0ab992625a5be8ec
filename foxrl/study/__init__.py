"""`foxrl study`: walk-forward folds, seeds and null markets (docs/studies.md)."""
