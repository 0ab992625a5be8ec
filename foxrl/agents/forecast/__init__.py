"""The forecast that both built-in strategies start from, and how it is traded (docs/agent.md).

terms       what the regression may use            venue     a market, its costs and the returns to forecast
regression  the sparse Bayesian fit, in NumPy      fitting   its sums on the device, and each bar's forecast
slopes      what a network adds, and its trust     plan      all that turns forecasts into orders
steps       a plan for separate accounts           sizing    a plan for a shared one, and its weights
planned     fitted jobs that trade by their plans  usage     which inputs a plan uses
"""
