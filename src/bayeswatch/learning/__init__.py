"""Learning from data: parameters, scores, independence tests, searches and resampling."""
