"""The learners that link learning is compared with."""
