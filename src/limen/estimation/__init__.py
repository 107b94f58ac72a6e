"""From starting values to a maximum, for any integrator."""
