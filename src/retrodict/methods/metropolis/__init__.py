"""What the samplers share: Metropolis moves, tempering, and chains."""
