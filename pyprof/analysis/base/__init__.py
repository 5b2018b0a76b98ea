"""What every question builds on: each worker's steps, busy time, gaps and totals."""
