"""From the counts that a camera recorded to the measurement that a solver fits."""
