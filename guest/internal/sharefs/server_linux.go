// Package sharefs mounts the shares: a FUSE server that turns the kernel's requests into fsd's.
//
// It is a process of its own. Init waits while a child that it has forked changes folder and
// execs, and if either is in a share, a server inside init would be waiting for itself.
package sharefs

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"slices"
	"strconv"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fuse"

	"quoll/schemas/agent"
	"quoll/schemas/files"
)

// Argument makes the guest program call Main.
const Argument = "serve-shares"

// mounted is all that the server says on stdout if all went well.
const mounted = "mounted"

// Start returns the server's pid once every share is mounted. Its files seem to be uid's and gid's.
func Start(shares []agent.Share, uid, gid uint32) (int, error) {
	args := []string{"quoll-guest", Argument, fmt.Sprint(uid), fmt.Sprint(gid)}
	for _, share := range shares {
		args = append(args, strconv.FormatBool(share.ReadOnly), share.Path)
	}
	answer, stdout, err := os.Pipe()
	if err != nil {
		return 0, err
	}
	defer answer.Close()
	pid, err := syscall.ForkExec("/proc/self/exe", args, &syscall.ProcAttr{Files: []uintptr{0, stdout.Fd(), 2}})
	if err := errors.Join(err, stdout.Close()); err != nil {
		return 0, err
	}
	if said, _ := io.ReadAll(answer); string(said) != mounted {
		return 0, errors.New(cmp.Or(string(said), "the shares' server died"))
	}
	return pid, nil
}

// Main is the server. It does not return.
func Main() {
	// Other programs need the shares until they have ended.
	signal.Ignore(syscall.SIGTERM, syscall.SIGINT, syscall.SIGHUP)
	_ = os.WriteFile("/proc/self/oom_score_adj", []byte("-1000"), 0)
	if err := mountAll(os.Args[2:]); err != nil {
		fmt.Print(err)
		os.Exit(1)
	}
	fmt.Print(mounted)
	_ = os.Stdout.Close()
	select {}
}

func mountAll(args []string) error {
	uid, uidErr := strconv.ParseUint(args[0], 10, 32)
	gid, gidErr := strconv.ParseUint(args[1], 10, 32)
	if err := errors.Join(uidErr, gidErr); err != nil {
		return err
	}
	host := newClient()
	var shares []*fileSystem
	for pair := range slices.Chunk(args[2:], 2) {
		shares = append(shares, &fileSystem{
			RawFileSystem: fuse.NewDefaultRawFileSystem(), host: host, root: uint64(len(shares) + 1),
			owner: fuse.Owner{Uid: uint32(uid), Gid: uint32(gid)}, readOnly: pair[0] == "true", path: pair[1],
			listings: map[uint64]*listing{},
		})
	}
	// A share inside another is mounted after it.
	slices.SortFunc(shares, func(a, b *fileSystem) int { return cmp.Compare(a.path, b.path) })
	for _, share := range shares {
		if err := share.mount(); err != nil {
			return fmt.Errorf("cannot mount a share at %s: %w", share.path, err)
		}
	}
	return nil
}

func (fs *fileSystem) mount() error {
	if err := os.MkdirAll(fs.path, 0o755); err != nil {
		return err
	}
	flags := uintptr(syscall.MS_NOSUID | syscall.MS_NODEV)
	if fs.readOnly {
		flags |= syscall.MS_RDONLY
	}
	server, err := fuse.NewServer(fs, fs.path, &fuse.MountOptions{
		Name: "quoll", FsName: "quoll", DirectMountStrict: true, DirectMountFlags: flags,
		AllowOther: true, Options: []string{"default_permissions"},
		MaxWrite: files.MaxData, DisableXAttrs: true, DisableReadDirPlus: true, DisableSplice: true,
	})
	if err != nil {
		return err
	}
	go server.Serve()
	return nil
}
