package staging

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// tiedToContents are the attributes that the kernel drops or computes again when a file is written.
var tiedToContents = []string{"security.capability", "security.ima", "security.evm", "com.apple.decmpfs"}

// carryAttributes gives a staged file the group, ACL and extended attributes of the file that it replaces. It keeps its own mode.
func carryAttributes(old, staged string) error {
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
	var before, now unix.Stat_t
	if err := errors.Join(unix.Fstat(source, &before), unix.Fstat(target, &now)); err != nil {
		return err
	}
	mode := modeOf(&now) & 0o777
	if before.Gid != now.Gid && unix.Fchown(target, -1, int(before.Gid)) != nil {
		mode = mode&^0o070 | mode&(mode<<3)&0o070 // The user is not in that group, and their own must gain nothing.
	}
	names, err := readAttribute(func(into []byte) (int, error) { return unix.Flistxattr(source, into) })
	if err != nil && !errors.Is(err, unix.ENOTSUP) {
		return err
	}
	for name := range strings.SplitSeq(string(names), "\x00") {
		if name == "" || slices.Contains(tiedToContents, name) {
			continue
		}
		value, err := readAttribute(func(into []byte) (int, error) { return unix.Fgetxattr(source, name, into) })
		if err == nil {
			// Only a file that can be written takes an attribute, and an ACL changes the mode.
			err = errors.Join(unix.Fchmod(target, 0o600), unix.Fsetxattr(target, name, value, 0))
		}
		// The system labels a new file by its own rules, which the user may not be allowed to overrule.
		if err != nil && !strings.HasPrefix(name, "security.") && !strings.HasPrefix(name, "com.apple.") {
			return fmt.Errorf("cannot keep the attribute %s of %s: %w", name, old, err)
		}
	}
	return unix.Fchmod(target, mode)
}

// readAttribute asks for the size first.
func readAttribute(read func([]byte) (int, error)) ([]byte, error) {
	size, err := read(nil)
	if err != nil || size == 0 {
		return nil, err
	}
	value := make([]byte, size)
	size, err = read(value)
	return value[:max(size, 0)], err
}
