"""A release numbered 0.0.0 only holds a name, so it is never the release of a checkout's day."""

from packaging.specifiers import SpecifierSet

from cudashim._cli import releases


def test_a_placeholder_is_taken_only_when_nothing_else_is_allowed():
    files = [releases.File(f"mpich-{each}-py3-none-any.whl") for each in ("0.0.0", "4.1.3")]
    listed = releases.listed("mpich", files)
    for specifier, version in (("", "4.1.3"), ("==0.0.0", "0.0.0")):
        (found,) = releases.matching(SpecifierSet(specifier), listed)
        assert str(found.version) == version
