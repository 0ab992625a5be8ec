# Profit after costs, and nothing else.
name: pnl
opp_cost: 0.0
popart: 0.0
shaping_scale: 0.0
drawdown: 0.0
