"""Telling from an index's file names which releases can be installed."""

from cudashim._cli import releases


def test_a_wheel_with_a_malformed_tag_rules_out_only_itself():
    names = ["demo-1.0-py36+-none-any.whl", "demo-1.1-py3-none-any.whl"]
    listed = releases.listed("demo", map(releases.File, names))
    assert [(str(each.version), each.obstacle) for each in listed] == [
        ("1.0", "has no build for this Python on this platform"),
        ("1.1", None),
    ]
