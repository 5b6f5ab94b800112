"""Work on cases: checking, drafting and labelling them."""
