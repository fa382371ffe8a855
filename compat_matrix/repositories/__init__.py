"""Whether popular repositories install, train, resume and infer. See REPOSITORIES.md."""
