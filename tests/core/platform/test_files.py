import pytest

from tidegate.core.platform.files import atomic_write


def test_a_write_that_fails_leaves_the_old_file_and_no_draft(tmp_path):
    (path := tmp_path / "file").write_text("old")
    with pytest.raises(TypeError), atomic_write(path, 0o644) as draft:
        draft.writelines([b"half", None])
    assert [(one.name, one.read_text()) for one in tmp_path.iterdir()] == [("file", "old")]


def test_a_link_is_replaced_and_its_target_left_alone(tmp_path):
    (target := tmp_path / "target").write_text("old")
    (link := tmp_path / "link").symlink_to(target)
    with atomic_write(link, 0o640) as draft:
        draft.write(b"new")
    assert (target.read_text(), link.read_text()) == ("old", "new")
    assert link.lstat().st_mode & 0o777 == 0o640
