# The shaping at a trade's exit, at full weight.
name: reference
risk: 0.0
opp_cost: 1.0
popart: 1.0
shaping_scale: 1.0
