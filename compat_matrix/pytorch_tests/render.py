def summary(record): return "done"
