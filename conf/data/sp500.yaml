name: sp500
