package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
)

// treeFiles is as many as emulation can go through five times in a few minutes.
const treeFiles = 2000

func writeTree(top string) error {
	for i := range treeFiles {
		path := filepath.Join(top, fmt.Sprint("d", i%100), fmt.Sprint("f", i))
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, fmt.Append(nil, i), 0o644)); err != nil {
			return err
		}
	}
	return nil
}

// repositories puts one repository in the share, and a copy on the guest's own disk.
func (b *bench) repositories(share string) ([]contest, error) {
	if err := writeTree(share + "/repo"); err != nil {
		return nil, err
	}
	if _, err := b.command("sh", "-ec", `cd "$0"; git init -q; git add .; git -c user.name=B -c user.email=b@example.test commit -qm tree`, share+"/repo"); err != nil {
		return nil, err
	}
	// The second look is after the files have aged, so git need not read them again.
	if err := b.inGuest("/root", "cp -a /share/repo .; for look in 1 2; do git -C repo status; git -C /share/repo status; sleep 2; done")(); err != nil {
		return nil, err
	}
	both := func(work, script string, prepare func() error) contest {
		return contest{fmt.Sprintf("%s, %d files", work, treeFiles), "the guest's own disk", b.inGuest("/share", script), b.inGuest("/root", script), prepare}
	}
	const status = "git -C repo status"
	return []contest{
		both("cold git status", "echo 3 >/proc/sys/vm/drop_caches; "+status, nil),
		both("warm git status", status, b.inGuest("/share", status+"; cd /root; "+status)),
		both("deleting a tree", "rm -r tree", func() error {
			return errors.Join(writeTree(share+"/tree"), b.inGuest("/root", "mkdir tree; cp -a repo/d* tree")())
		}),
	}, nil
}
