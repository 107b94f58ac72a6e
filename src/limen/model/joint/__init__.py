"""The probability that several outcomes all lie in given ranges, under any model."""
