from moh.worker.process.scratch import remove_tree


def test_a_link_that_takes_a_folders_place_meanwhile_is_not_followed(place):
    folder, kept = place.write("tmp/folder/file", "").parent, place.outside / "file"
    kept.write_text("mine")

    def swap_once_listed(path):
        if path == f"{folder}/file":
            folder.rename(place.project / "aside")
            folder.symlink_to(place.outside)
        return True

    remove_tree(str(folder.parent), only=swap_once_listed)
    assert folder.is_symlink() and kept.read_text() == "mine"


def test_a_command_can_lock_each_of_its_folders(anywhere):
    done = anywhere.exec("for folder in $TMPDIR . ~; do flock -n $folder echo free; done")
    assert done.stdout == "free\n" * 3
