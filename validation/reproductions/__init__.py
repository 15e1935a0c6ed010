"""The methods on real data, beside Euclidean distance, a metric for each task and one metric for all."""
