"""What every way of fitting trees shares: limits, samples, random draws and early stopping."""
