package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"quoll/schemas/plan"
)

// mapOwnIDs is our job, not the supervisor's: until exec we were as undumpable as it is, and so
// our files in /proc were root's.
func mapOwnIDs(uid, gid uint32) error {
	return errors.Join(
		os.WriteFile("/proc/self/setgroups", []byte("deny"), 0),
		os.WriteFile("/proc/self/uid_map", fmt.Appendf(nil, "%d %[1]d 1", uid), 0),
		os.WriteFile("/proc/self/gid_map", fmt.Appendf(nil, "%d %[1]d 1", gid), 0),
	)
}

// enterEmptyRoot leaves the process a read-only root that holds what Landlock grants and nothing
// else. What a descriptor refers to is mounted at its /proc/self/fd name, though there is no procfs.
func enterEmptyRoot(launch plan.Launch) error {
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return fmt.Errorf("making mounts private: %w", err)
	}
	granted, err := grants(launch)
	if err != nil {
		return err
	}
	trees := make([]int, len(granted))
	for i, g := range granted {
		if trees[i], err = copyTree(g); err != nil {
			return fmt.Errorf("%s: %w", g.path, err)
		}
	}
	const stage = "/proc" // Every host has it, and we are done with it.
	if err := unix.Mount("quoll", stage, "tmpfs", unix.MS_NOSUID|unix.MS_NODEV, "mode=755,size=64k"); err != nil {
		return fmt.Errorf("mounting the root: %w", err)
	}
	for i, g := range granted {
		if err := attach(trees[i], g, stage+g.path); err != nil {
			return fmt.Errorf("mounting %s: %w", g.path, err)
		}
	}
	if err := errors.Join(unix.Chdir(stage), unix.PivotRoot(".", ".")); err != nil {
		return fmt.Errorf("changing root: %w", err)
	}
	return errors.Join(unix.Unmount(".", unix.MNT_DETACH), unix.Chdir("/"),
		unix.MountSetattr(unix.AT_FDCWD, "/", 0, &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY}))
}

func copyTree(g grant) (int, error) {
	source := g.path
	if g.descriptor != 0 {
		// The descriptor's mount belongs to another namespace, so find the same file in ours.
		var err error
		if source, err = os.Readlink(g.path); err != nil {
			return -1, err
		}
	}
	tree, err := unix.OpenTree(unix.AT_FDCWD, source, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC|unix.AT_RECURSIVE)
	if err != nil {
		return -1, err
	}
	var want, got unix.Stat_t
	if err := errors.Join(unix.Stat(g.path, &want), unix.Fstat(tree, &got)); err != nil || want.Dev != got.Dev || want.Ino != got.Ino {
		return -1, errors.Join(err, fmt.Errorf("%s has been replaced", source))
	}
	attr := unix.MountAttr{Attr_set: unix.MOUNT_ATTR_NOSUID | unix.MOUNT_ATTR_NODEV | unix.MOUNT_ATTR_RDONLY}
	if g.access == plan.Access_write {
		attr.Attr_set &^= unix.MOUNT_ATTR_RDONLY
	}
	if g.access == plan.Access_device {
		attr.Attr_set &^= unix.MOUNT_ATTR_NODEV
	}
	return tree, unix.MountSetattr(tree, "", unix.AT_EMPTY_PATH|unix.AT_RECURSIVE, &attr)
}

func attach(tree int, g grant, target string) error {
	if _, err := os.Stat(target); err != nil {
		if err = os.MkdirAll(filepath.Dir(target), 0o755); err == nil && g.folder {
			err = os.Mkdir(target, 0o755)
		} else if err == nil {
			err = os.WriteFile(target, nil, 0)
		}
		if err != nil {
			return err
		}
	}
	if err := unix.MoveMount(tree, "", unix.AT_FDCWD, target, unix.MOVE_MOUNT_F_EMPTY_PATH); err != nil {
		return err
	}
	if g.descriptor == 0 || !g.folder {
		return nil
	}
	// From the folder's old descriptor, ".." would still lead into the host's tree.
	inside, err := unix.Open(target, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	return unix.Dup3(inside, g.descriptor, 0)
}
