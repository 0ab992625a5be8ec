name: small_edge
