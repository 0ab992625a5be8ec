name: reversal
