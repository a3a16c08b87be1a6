package main

import (
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"quoll/schemas/plan"
)

// newRoot is where the new root is put together. Every host has this directory, and by then we are done with it.
const newRoot = "/proc"

// mapOwnIDs is our job, not the supervisor's: until exec we were as undumpable as it is, and so
// our files in /proc were root's.
func mapOwnIDs(uid, gid uint32) error {
	if err := os.WriteFile("/proc/self/setgroups", []byte("deny"), 0); err != nil {
		return err
	}
	if err := os.WriteFile("/proc/self/uid_map", fmt.Appendf(nil, "%d %[1]d 1", uid), 0); err != nil {
		return err
	}
	return os.WriteFile("/proc/self/gid_map", fmt.Appendf(nil, "%d %[1]d 1", gid), 0)
}

// enterEmptyRoot leaves the process a read-only root that holds what Landlock grants and nothing
// else. What a descriptor refers to is mounted at its /proc/self/fd name, though there is no procfs.
func enterEmptyRoot(launch plan.Launch) error {
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return fmt.Errorf("making mounts private: %w", err)
	}
	grants, err := findGrants(launch)
	if err != nil {
		return err
	}
	trees := make([]int, len(grants))
	for i, g := range grants {
		trees[i], err = cloneTree(g)
		if err != nil {
			return fmt.Errorf("%s: %w", g.path, err)
		}
	}
	if err := unix.Mount("quoll", newRoot, "tmpfs", unix.MS_NOSUID|unix.MS_NODEV, "mode=755,size=64k"); err != nil {
		return fmt.Errorf("mounting the root: %w", err)
	}
	for i, g := range grants {
		if err := attachTree(trees[i], g); err != nil {
			return fmt.Errorf("mounting %s: %w", g.path, err)
		}
	}
	if err := pivotToNewRoot(); err != nil {
		return fmt.Errorf("changing root: %w", err)
	}
	return nil
}

func pivotToNewRoot() error {
	if err := unix.Chdir(newRoot); err != nil {
		return err
	}
	// This stacks the old root on the new one, from where it can be detached.
	if err := unix.PivotRoot(".", "."); err != nil {
		return err
	}
	if err := unix.Unmount(".", unix.MNT_DETACH); err != nil {
		return err
	}
	if err := unix.Chdir("/"); err != nil {
		return err
	}
	return unix.MountSetattr(unix.AT_FDCWD, "/", 0, &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY})
}

// cloneTree returns a detached copy of the mounts at a grant's path, which allows no more than the grant does.
func cloneTree(g grant) (int, error) {
	source := g.path
	if g.descriptor != 0 {
		// The descriptor's mount belongs to another namespace, so find the same file in ours.
		var err error
		source, err = os.Readlink(g.path)
		if err != nil {
			return -1, err
		}
	}
	tree, err := unix.OpenTree(unix.AT_FDCWD, source, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC|unix.AT_RECURSIVE)
	if err != nil {
		return -1, err
	}
	var granted, cloned unix.Stat_t
	if err := unix.Stat(g.path, &granted); err != nil {
		return -1, err
	}
	if err := unix.Fstat(tree, &cloned); err != nil {
		return -1, err
	}
	if granted.Dev != cloned.Dev || granted.Ino != cloned.Ino {
		return -1, fmt.Errorf("%s has been replaced", source)
	}

	attr := unix.MountAttr{Attr_set: unix.MOUNT_ATTR_NOSUID}
	if g.access != plan.Access_write {
		attr.Attr_set |= unix.MOUNT_ATTR_RDONLY
	}
	if g.access != plan.Access_device {
		attr.Attr_set |= unix.MOUNT_ATTR_NODEV
	}
	return tree, unix.MountSetattr(tree, "", unix.AT_EMPTY_PATH|unix.AT_RECURSIVE, &attr)
}

// attachTree mounts a detached tree at its grant's path in the new root.
func attachTree(tree int, g grant) error {
	target := newRoot + g.path
	if err := makeMountPoint(target, g.isDir); err != nil {
		return err
	}
	if err := unix.MoveMount(tree, "", unix.AT_FDCWD, target, unix.MOVE_MOUNT_F_EMPTY_PATH); err != nil {
		return err
	}
	if g.descriptor == 0 || !g.isDir {
		return nil
	}
	// From the directory's old descriptor, ".." would still lead into the host's tree.
	inside, err := unix.Open(target, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	return unix.Dup3(inside, g.descriptor, 0)
}

func makeMountPoint(path string, isDir bool) error {
	if _, err := os.Stat(path); err == nil {
		return nil // It lies within an earlier grant.
	}
	if isDir {
		return os.MkdirAll(path, 0o755)
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	return os.WriteFile(path, nil, 0)
}
