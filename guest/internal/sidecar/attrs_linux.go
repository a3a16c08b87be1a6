package sidecar

import (
	"maps"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
)

const (
	permissionBits = 0o7777
	setIDBits      = syscall.S_ISUID | syscall.S_ISGID

	// capabilityName is the extended attribute that a write or a change of owner takes away.
	capabilityName = "security.capability"
)

// Attrs are what the guest sees of a file in the place of the host's attributes. The zero Attrs change nothing.
// Their fields are the format of what kept VMs have stored.
type Attrs struct {
	Kind uint32

	HasOwner bool
	UID, GID uint32

	// Mode is shown for as long as the host's permissions are HostMode.
	HasMode        bool
	Mode, HostMode uint32

	// Accessed and Modified are shown for as long as the host's time of modification is HostModified.
	HasTimes                         bool
	Accessed, Modified, HostModified int64

	// Changed is when any of this last changed.
	Changed int64

	// Xattrs is replaced, and never changed in place.
	Xattrs map[string][]byte
}

// IsZero reports whether the attributes say nothing that the host's do not, but for a time of change.
func (a Attrs) IsZero() bool { return !a.HasOwner && !a.HasMode && !a.HasTimes && len(a.Xattrs) == 0 }

// HostMode returns the permissions that the host's file gets for a mode. fsd must always be able to read a file, to
// keep it for undo and to give root its due.
func HostMode(mode, kind uint32) uint32 {
	mode = mode&permissionBits&^setIDBits | syscall.S_IRUSR
	if kind == syscall.S_IFDIR {
		mode |= syscall.S_IXUSR
	}
	return mode
}

func nanoseconds(seconds uint64, rest uint32) int64 {
	return int64(seconds)*int64(time.Second) + int64(rest)
}

// Show returns what the guest sees of a file that has those attributes on the host, and the share's owner.
func (a Attrs) Show(host fuse.Attr) fuse.Attr {
	shown := host
	if a.HasMode && a.HostMode == host.Mode&permissionBits {
		shown.Mode = host.Mode&^permissionBits | a.Mode
	} else if !host.IsDir() {
		shown.Mode &^= setIDBits // The host's own would be another user's here.
	}
	if a.HasOwner {
		shown.Owner = fuse.Owner{Uid: a.UID, Gid: a.GID}
	}
	if a.HasTimes && a.HostModified == nanoseconds(host.Mtime, host.Mtimensec) {
		shown.SetTimes(new(time.Unix(0, a.Accessed)), new(time.Unix(0, a.Modified)), nil)
	}
	if a.Changed > nanoseconds(host.Ctime, host.Ctimensec) {
		shown.SetTimes(nil, nil, new(time.Unix(0, a.Changed)))
	}
	return shown
}

// showing returns the attributes with which the guest sees that owner and mode.
func (a Attrs) showing(owner fuse.Owner, mode uint32, host fuse.Attr) Attrs {
	a.Kind = host.Mode & syscall.S_IFMT
	a.HasOwner, a.UID, a.GID = owner != host.Owner, owner.Uid, owner.Gid
	a.Mode, a.HostMode = mode&permissionBits, host.Mode&permissionBits
	a.HasMode = a.Kind != syscall.S_IFLNK && a.Mode != Attrs{}.Show(host).Mode&permissionBits
	return a
}

// New returns the attributes of a file that a caller has just made with a mode, in a directory that it sees as parent.
func New(caller fuse.Owner, mode uint32, parent, host fuse.Attr) Attrs {
	if parent.Mode&syscall.S_ISGID != 0 {
		caller.Gid = parent.Gid
		if host.IsDir() {
			mode |= syscall.S_ISGID
		}
	}
	return Attrs{}.showing(caller, mode, host)
}

// Apply returns the attributes after a change. before is what the guest saw, and host is what the host has now.
// hostHasTimes says that the host has taken the change's times.
func (a Attrs) Apply(in *fuse.SetAttrIn, before, host fuse.Attr, hostHasTimes bool) Attrs {
	owner, mode := before.Owner, before.Mode
	uid, hasUID := in.GetUID()
	if hasUID {
		owner.Uid = uid
	}
	gid, hasGID := in.GetGID()
	if hasGID {
		owner.Gid = gid
	}
	if in.Valid&fuse.FATTR_KILL_SUIDGID != 0 {
		mode = withoutSetID(mode)
	}
	if wanted, hasMode := in.GetMode(); hasMode {
		mode = wanted
	}
	a = a.showing(owner, mode, host)
	a.Changed = time.Now().UnixNano()

	accessed, hasAccessed := in.GetATime()
	modified, hasModified := in.GetMTime()
	if !hasAccessed && !hasModified {
		return a
	}
	if !hasAccessed {
		accessed = before.AccessTime()
	}
	if !hasModified {
		modified = before.ModTime()
	}
	a.HasTimes = !hostHasTimes
	a.Accessed, a.Modified, a.HostModified = accessed.UnixNano(), modified.UnixNano(), host.ModTime().UnixNano()
	return a
}

// Touched returns the attributes of a directory that has been changed just now, unknown to the host.
func (a Attrs) Touched(host fuse.Attr) Attrs {
	in := fuse.SetAttrIn{SetAttrInCommon: fuse.SetAttrInCommon{Valid: fuse.FATTR_MTIME | fuse.FATTR_MTIME_NOW}}
	const hostHasTimes = false
	return a.Apply(&in, a.Show(host), host, hostHasTimes)
}

// withoutSetID leaves a setgid bit that only asks for mandatory locks.
func withoutSetID(mode uint32) uint32 {
	if mode&syscall.S_IXGRP != 0 {
		mode &^= syscall.S_ISGID
	}
	return mode &^ syscall.S_ISUID
}

// AfterWrite returns the attributes without the privileges that a write takes away, and whether it has taken any.
func (a Attrs) AfterWrite(byRoot bool) (Attrs, bool) {
	_, isChanged := a.Xattrs[capabilityName]
	if isChanged {
		a, _ = a.WithoutXattr(capabilityName)
	}
	if a.HasMode && !byRoot && withoutSetID(a.Mode) != a.Mode {
		a.Mode = withoutSetID(a.Mode)
		isChanged = true
	}
	return a, isChanged
}

func (a Attrs) xattrBytes() int {
	total := 0
	for name, value := range a.Xattrs {
		total += len(name) + len(value)
	}
	return total
}

// checkXattrName refuses ACLs, which nothing would enforce. cp and tar then set the mode instead.
func checkXattrName(name string) syscall.Errno {
	namespace, rest, _ := strings.Cut(name, ".")
	if !slices.Contains([]string{"user", "trusted", "security"}, namespace) {
		return syscall.EOPNOTSUPP
	}
	if rest == "" {
		return syscall.EINVAL
	}
	return 0
}

// Xattr is getxattr.
func (a Attrs) Xattr(name string, buffer []byte) (uint32, syscall.Errno) {
	if errno := checkXattrName(name); errno != 0 {
		return 0, errno
	}
	value, isSet := a.Xattrs[name]
	if !isSet {
		return 0, syscall.ENODATA
	}
	return Fill(buffer, value)
}

// ListXattrs is listxattr. Only root sees the names in the trusted namespace.
func (a Attrs) ListXattrs(buffer []byte, byRoot bool) (uint32, syscall.Errno) {
	var list []byte
	for _, name := range slices.Sorted(maps.Keys(a.Xattrs)) {
		if byRoot || !strings.HasPrefix(name, "trusted.") {
			list = append(append(list, name...), 0)
		}
	}
	return Fill(buffer, list)
}

// Fill answers a request for a value, or with an empty buffer for its size.
func Fill(buffer, value []byte) (uint32, syscall.Errno) {
	if len(value) > len(buffer) {
		return uint32(len(value)), syscall.ERANGE
	}
	return uint32(copy(buffer, value)), 0
}

// The flags of setxattr.
const (
	xattrCreate  = 1
	xattrReplace = 2
)

// WithXattr is setxattr.
func (a Attrs) WithXattr(name string, value []byte, flags uint32) (Attrs, syscall.Errno) {
	if errno := checkXattrName(name); errno != 0 {
		return a, errno
	}
	if _, isSet := a.Xattrs[name]; isSet && flags&xattrCreate != 0 {
		return a, syscall.EEXIST
	} else if !isSet && flags&xattrReplace != 0 {
		return a, syscall.ENODATA
	}
	changed := map[string][]byte{}
	maps.Copy(changed, a.Xattrs)
	changed[name] = slices.Clone(value)
	a.Xattrs = changed
	a.Changed = time.Now().UnixNano()
	return a, 0
}

// WithoutXattr is removexattr.
func (a Attrs) WithoutXattr(name string) (Attrs, syscall.Errno) {
	if errno := checkXattrName(name); errno != 0 {
		return a, errno
	}
	if _, isSet := a.Xattrs[name]; !isSet {
		return a, syscall.ENODATA
	}
	a.Xattrs = maps.Clone(a.Xattrs)
	delete(a.Xattrs, name)
	a.Changed = time.Now().UnixNano()
	return a, 0
}
