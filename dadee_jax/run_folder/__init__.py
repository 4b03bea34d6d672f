"""What a run or an export holds on disk, and how it is opened."""
