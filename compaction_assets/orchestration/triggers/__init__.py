"""What starts runs: the sensors and the schedule, which no one table can hold up."""
