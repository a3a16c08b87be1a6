package boot

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"quoll/cli/internal/config"
	"quoll/cli/internal/hosttool"
	"quoll/cli/internal/store"
	"quoll/internal/spawn"
	"quoll/schemas/plan"
	"quoll/schemas/settings"
)

func (m Machine) addFsd(d *draft) error {
	if err := m.Claim.PrepareLayers(m.Record); err != nil {
		return err
	}
	s := m.Record.Settings
	fsd := settings.Fsd{Mark: rand.Uint64() | 1, LayerBytes: s.DiskBytes}
	var files []spawn.File
	var projects hosttool.Projects
	for _, share := range s.Shares {
		projects = append(projects, share.Host)
	}
	var redirects []string
	for _, share := range s.Shares {
		if share.Writable() {
			redirects = append(redirects, Redirects(share.Host, projects)...)
		}
	}
	give := func(name string, file *os.File) {
		files, d.opened = append(files, spawn.File{Name: name, File: file}), append(d.opened, file)
	}
	for i, share := range s.Shares {
		if share.Mode == config.Clone {
			continue
		}
		folder, err := OpenShare(m.Home, share)
		if err != nil {
			return err
		}
		told := settings.Share{Label: share.Guest, Layered: share.Layered(), Hide: share.Globs(s.Hide), Unprotect: share.Globs(s.Unprotect)}
		told.Temporary = share.Mode != config.Review
		told.Hide = append(told.Hide, GlobsIn(share.Host, s.Withheld)...)
		if share.Writable() {
			give("share-rw", folder)
			told.Protect, told.Inner = GlobsIn(share.Host, redirects), GlobsIn(share.Host, projects)
			told.Protect = append(told.Protect, rootGlobs(share, redirects, s.Unprotect)...)
		} else {
			give("share-ro", folder)
		}
		if share.Layered() {
			layer, err := os.Open(m.Claim.LayerPath(i, share))
			if err != nil {
				return err
			}
			give("share-rw", layer)
		}
		told.Writable = share.Writable()
		fsd.Shares = append(fsd.Shares, told)
	}
	blob, err := settings.FsdCodec.Marshal(fsd)
	return errors.Join(err, d.addDaemon(plan.Fsd, blob, files...))
}

// OpenShare opens a share's folder. It follows no link: the path had none when it was given, and a
// guest that can write a folder above it could have planted one since.
func OpenShare(home *store.Home, share config.Share) (*os.File, error) {
	for _, own := range home.Folders() {
		_, holds := config.Within(share.Host, own)
		if _, inside := config.Within(own, share.Host); holds || inside {
			return nil, fmt.Errorf("cannot share %s: the guest would see Quoll's own state in %s\nhint: share a narrower folder, or move the state with QUOLL_HOME", share.Host, filepath.Dir(own))
		}
	}
	folder, err := OpenFolder(share.Host)
	if err != nil {
		return nil, fmt.Errorf("cannot share %s: %w", share.Host, err)
	}
	return folder, nil
}

// OpenFolder opens an absolute path, and fails if there is a link in it.
func OpenFolder(path string) (*os.File, error) {
	fd, err := unix.Open("/", openToSearch|unix.O_CLOEXEC, 0)
	for name := range strings.SplitSeq(strings.TrimLeft(path+"/.", "/"), "/") {
		if err != nil {
			break
		}
		flags, above := openToSearch, fd
		if name == "." {
			flags = unix.O_RDONLY
		}
		fd, err = unix.Openat(above, name, flags|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
		_ = unix.Close(above)
	}
	if errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.ELOOP) {
		err = errors.New("a link or a file has taken the place of a folder in that path")
	}
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), path), nil
}
