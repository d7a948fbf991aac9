"""Reading meaning out of past events: times, stories and GPU-hours."""
