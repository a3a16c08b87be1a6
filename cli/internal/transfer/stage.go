package transfer

import (
	"crypto/rand"
	"errors"
	"os"
	"regexp"
	"slices"

	"golang.org/x/sys/unix"
)

var stageName = regexp.MustCompile(`^\.quoll-cp-[A-Z2-7]{10}$`)

// newStage makes a locked, empty folder in which a copy is put together, and removes those that killed copies have left.
func newStage(above int) (*os.File, error) {
	if folder, err := openAt(above, "."); err == nil {
		names, _ := folder.Readdirnames(-1) // What is missed, the next copy finds.
		_ = folder.Close()
		for _, name := range slices.DeleteFunc(names, func(name string) bool { return !stageName.MatchString(name) }) {
			if old, err := openAt(above, name); err == nil {
				if unix.Flock(int(old.Fd()), unix.LOCK_EX|unix.LOCK_NB) == nil {
					removeAt(above, name)
				}
				_ = old.Close()
			}
		}
	}
	for {
		name := ".quoll-cp-" + rand.Text()[:10]
		if err := unix.Mkdirat(above, name, 0o700); err != nil {
			return nil, err
		}
		// Another copy may take it for a dead one's before it is locked.
		stage, err := openAt(above, name)
		if err == nil {
			_ = unix.Flock(int(stage.Fd()), unix.LOCK_EX) // Where there are no locks, none is swept either.
			if err = unix.Faccessat(above, name, unix.F_OK, 0); err == nil {
				return stage, nil
			}
			_ = stage.Close()
		}
		if !errors.Is(err, unix.ENOENT) {
			return nil, err
		}
	}
}
