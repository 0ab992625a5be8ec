name: regime
