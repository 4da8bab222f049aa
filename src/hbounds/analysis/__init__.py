"""From measured risks to estimation errors, verdicts and statements about the population."""
