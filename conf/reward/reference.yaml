# Every shaping term at full weight.
name: reference
opp_cost: 1.0
popart: 1.0
shaping_scale: 1.0
drawdown: 1.0
