"""One trainer for every Task."""
