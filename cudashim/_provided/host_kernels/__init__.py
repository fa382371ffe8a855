"""What Triton's interpreter and host-built extensions share: memory, graphs and the report."""
