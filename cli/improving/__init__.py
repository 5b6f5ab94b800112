"""`eval improve`: has an agent edit a skill, keeps what helps, and proves the result on cases that it never saw."""
