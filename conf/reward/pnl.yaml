# Profit after costs, and nothing else.
name: pnl
risk: 0.0
opp_cost: 0.0
popart: 0.0
shaping_scale: 0.0
