"""Sample a model on benchmarks, grade the samples, and say how sure the scores are."""
