def verdict(result, detail):
    import re
    if result == "skipped" and not re.search("Only runs on|slow", detail): return "failed"
    return result
