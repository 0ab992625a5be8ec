name: trend
