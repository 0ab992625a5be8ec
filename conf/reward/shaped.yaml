# The weights are the defaults of RewardOptions.
name: shaped
