"""Whether popular repositories start unmodified, and whether scan says so. See REPOSITORIES.md."""
