"""Gets a case's image ready: builds or pulls it, looks inside, and adds what a trial needs."""
