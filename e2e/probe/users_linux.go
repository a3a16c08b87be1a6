package main

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// users FOLDER OTHER SEED COUNT is like model, but with several users, and with owners, modes and special files.
func modelUsers(args []string) error {
	var seed, count uint64
	if _, err := fmt.Sscan(strings.Join(args[2:], " "), &seed, &count); err != nil {
		return err
	}
	runtime.LockOSThread() // The user is this thread's alone.
	unix.Umask(0)
	random := rand.New(rand.NewPCG(seed, 0))
	var history []string
	for range count {
		call := newUserCall(random)
		ours, theirs := call.makeIn(args[0]), call.makeIn(args[1])
		history = append(history, fmt.Sprintf("%+v: %s", call, ours))
		if ours != theirs {
			return fmt.Errorf("%s\nand not %s", strings.Join(history[max(0, len(history)-25):], "\n"), theirs)
		}
	}
	return nil
}

// A userCall is one system call by one user.
type userCall struct {
	name         string
	user, group  int
	path, other  string
	mode         uint32
	owner, among int
}

var userCalls = []string{
	"mkdir", "mkdir", "create", "create", "mkfifo", "socket", "symlink", "link", "unlink", "rmdir", "rename", "chmod",
	"chown", "append", "truncate", "read", "list", "touch", "set xattr", "remove xattr", "fallocate",
}

func newUserCall(random *rand.Rand) userCall {
	ids := []int{0, 0, 1000, 1001}
	modes := []uint32{0o777, 0o777, 0o755, 0o700, 0o644, 0o660, 0o444, 0o070, 0, 0o1777, 0o2775, 0o4755, 0o6777}
	path := func() string {
		var names []string
		for range 1 + random.IntN(4)/2 {
			names = append(names, string(rune('a'+random.IntN(4))))
		}
		return filepath.Join(names...)
	}
	id := func() int { return ids[random.IntN(len(ids))] }
	return userCall{
		name: userCalls[random.IntN(len(userCalls))], user: id(), group: id(), path: path(), other: path(),
		mode: modes[random.IntN(len(modes))], owner: id(), among: id(),
	}
}

// makeIn returns the call's result, and then what root sees at both of its paths.
func (c userCall) makeIn(root string) string {
	at, to := filepath.Join(root, c.path), filepath.Join(root, c.other)
	_, _ = unix.SetfsgidRetGid(c.group) // Root may always do this.
	_, _ = unix.SetfsuidRetUid(c.user)
	result, err := c.make(at, to)
	_, _ = unix.SetfsuidRetUid(0)
	_, _ = unix.SetfsgidRetGid(0)
	if errno, ok := errors.AsType[unix.Errno](err); ok {
		err = errno // Without the path.
	}
	return fmt.Sprint(result, " ", err, " ", ownership(at), " ", ownership(to))
}

func (c userCall) make(at, to string) (string, error) {
	withFile := func(flags int, use func(fd int) error) error {
		fd, err := unix.Open(at, flags|unix.O_NOFOLLOW|unix.O_NONBLOCK, c.mode)
		if err != nil {
			return err
		}
		defer unix.Close(fd)
		return use(fd)
	}
	write := func(fd int) error {
		_, err := unix.Write(fd, []byte(c.other))
		return err
	}
	switch c.name {
	case "mkdir":
		return "", unix.Mkdir(at, c.mode)
	case "create":
		return "", withFile(unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL, write)
	case "mkfifo":
		return "", unix.Mkfifo(at, c.mode)
	case "socket":
		return "", unix.Mknod(at, unix.S_IFSOCK|c.mode, 0)
	case "symlink":
		return "", unix.Symlink("nothing", at)
	case "link":
		return "", unix.Link(at, to)
	case "unlink":
		return "", unix.Unlink(at)
	case "rmdir":
		return "", unix.Rmdir(at)
	case "rename":
		return "", unix.Rename(at, to)
	case "chmod":
		return "", unix.Chmod(at, c.mode)
	case "chown":
		return "", unix.Lchown(at, c.owner, c.among)
	case "append":
		return "", withFile(unix.O_WRONLY|unix.O_APPEND, write)
	case "truncate":
		return "", unix.Truncate(at, int64(c.mode%8))
	case "fallocate":
		return "", withFile(unix.O_RDWR, func(fd int) error { return unix.Fallocate(fd, 0, 0, 10) })
	case "read":
		text := make([]byte, 64)
		err := withFile(unix.O_RDONLY, func(fd int) error {
			_, err := unix.Read(fd, text)
			return err
		})
		return digest(text), err
	case "list":
		entries, err := os.ReadDir(filepath.Dir(at))
		return fmt.Sprint(entries), err
	case "touch":
		return "", unix.UtimesNanoAt(unix.AT_FDCWD, at, nil, unix.AT_SYMLINK_NOFOLLOW)
	case "set xattr":
		return "", unix.Lsetxattr(at, "user."+filepath.Base(to), []byte(c.other), 0)
	default:
		return "", unix.Lremovexattr(at, "user."+filepath.Base(to))
	}
}

func ownership(path string) string {
	var stat unix.Stat_t
	if err := unix.Lstat(path, &stat); err != nil {
		return err.Error()
	}
	if stat.Mode&unix.S_IFMT == unix.S_IFDIR {
		stat.Size, stat.Nlink = 0, 0
	}
	names := make([]byte, 256)
	size, _ := unix.Llistxattr(path, names) // With an error, it has none.
	xattrs := slices.Sorted(strings.SplitSeq(string(names[:max(size, 0)]), "\x00"))
	xattrs = slices.DeleteFunc(xattrs, func(name string) bool { return !strings.HasPrefix(name, "user.") })
	return fmt.Sprintf("[%o %d:%d %d bytes %d links %v]", stat.Mode, stat.Uid, stat.Gid, stat.Size, stat.Nlink, xattrs)
}
