"""The boundary with big libraries. Each record waits until its library is imported."""
