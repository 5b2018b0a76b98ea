"""From a trace file to tables. Readers yield the same raw rows; correlation is written once."""
