"""What the score routes do for a customer: its quota, its private lists and its batches."""
