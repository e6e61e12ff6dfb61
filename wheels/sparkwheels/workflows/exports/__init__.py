"""Export a release, pull someone else's, and check it by building it again."""
