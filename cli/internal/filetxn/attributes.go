package filetxn

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// tiedToContents are the attributes that the kernel drops or computes again when a file is written.
var tiedToContents = []string{"security.capability", "security.ima", "security.evm", "com.apple.decmpfs"}

// copyAttributes gives a staged file the group, ACL and extended attributes of the file that it replaces.
// The staged file keeps its own mode.
func copyAttributes(old, staged string) error {
	from, err := open(old)
	if err != nil {
		return err
	}
	defer from.Close()
	to, err := open(staged)
	if err != nil {
		return err
	}
	defer to.Close()
	source, target := int(from.Fd()), int(to.Fd())

	mode, err := copyGroup(source, target)
	if err != nil {
		return err
	}
	names, err := readSized(func(buffer []byte) (int, error) { return unix.Flistxattr(source, buffer) })
	if err != nil && !errors.Is(err, unix.ENOTSUP) {
		return err
	}
	for name := range strings.SplitSeq(string(names), "\x00") {
		if name == "" || slices.Contains(tiedToContents, name) {
			continue
		}
		// The system labels a new file by its own rules, which the user may not be allowed to overrule.
		isSystemLabel := strings.HasPrefix(name, "security.") || strings.HasPrefix(name, "com.apple.")
		if err := copyAttribute(source, target, name); err != nil && !isSystemLabel {
			return fmt.Errorf("cannot keep the attribute %s of %s: %w", name, old, err)
		}
	}
	return unix.Fchmod(target, mode)
}

// copyGroup gives target the group of source, and returns the permissions that target is to have.
func copyGroup(source, target int) (mode uint32, err error) {
	var sourceStat, targetStat unix.Stat_t
	if err := unix.Fstat(source, &sourceStat); err != nil {
		return 0, err
	}
	if err := unix.Fstat(target, &targetStat); err != nil {
		return 0, err
	}
	mode = modeOf(&targetStat) & 0o777
	if sourceStat.Gid != targetStat.Gid && unix.Fchown(target, -1, int(sourceStat.Gid)) != nil {
		// The user is not in that group. Their own group must gain nothing, so it gets no more than others have.
		othersAsGroup := (mode & 0o007) << 3
		mode &^= 0o070 &^ othersAsGroup
	}
	return mode, nil
}

// copyAttribute may leave target with any mode: only a writable file takes an attribute, and an ACL changes the mode.
func copyAttribute(source, target int, name string) error {
	value, err := readSized(func(buffer []byte) (int, error) { return unix.Fgetxattr(source, name, buffer) })
	if err != nil {
		return err
	}
	if err := unix.Fchmod(target, 0o600); err != nil {
		return err
	}
	return unix.Fsetxattr(target, name, value, 0)
}

// readSized makes a system call that returns the size of its answer when it is given no buffer.
func readSized(read func(buffer []byte) (int, error)) ([]byte, error) {
	size, err := read(nil)
	if err != nil || size == 0 {
		return nil, err
	}
	value := make([]byte, size)
	size, err = read(value)
	return value[:max(size, 0)], err
}
