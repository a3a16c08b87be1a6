package transfer

import (
	"crypto/rand"
	"errors"
	"os"
	"regexp"

	"golang.org/x/sys/unix"
)

// A stage is an empty directory beside the destination, in which a copy is put together.
// Its copy holds a lock on it, so a stage that is not locked was left by a copy that was killed.

var stageName = regexp.MustCompile(`^\.quoll-cp-[A-Z2-7]{10}$`)

// newStage makes a locked stage in a directory, after removing any abandoned ones.
func newStage(parent int) (*os.File, error) {
	removeAbandonedStages(parent)
	for {
		name := ".quoll-cp-" + rand.Text()[:10]
		if err := unix.Mkdirat(parent, name, 0o700); err != nil {
			return nil, err
		}
		// Another copy may take it for an abandoned one, and remove it before it is locked.
		stage, err := lockStage(parent, name)
		if !errors.Is(err, unix.ENOENT) {
			return stage, err
		}
	}
}

// lockStage fails with ENOENT if the stage has been removed.
func lockStage(parent int, name string) (*os.File, error) {
	stage, err := openDirAt(parent, name)
	if err != nil {
		return nil, err
	}
	_ = unix.Flock(int(stage.Fd()), unix.LOCK_EX) // Where there are no locks, no stage counts as abandoned either.
	if err := unix.Faccessat(parent, name, unix.F_OK, 0); err != nil {
		_ = stage.Close() // It was only read.
		return nil, err
	}
	return stage, nil
}

// removeAbandonedStages reports no failure, since the next copy finds what this one misses.
func removeAbandonedStages(parent int) {
	dir, err := openDirAt(parent, ".")
	if err != nil {
		return
	}
	defer dir.Close()
	names, _ := dir.Readdirnames(-1)
	for _, name := range names {
		if stageName.MatchString(name) {
			removeIfUnlocked(parent, name)
		}
	}
}

func removeIfUnlocked(parent int, name string) {
	stage, err := openDirAt(parent, name)
	if err != nil {
		return
	}
	defer stage.Close()
	if unix.Flock(int(stage.Fd()), unix.LOCK_EX|unix.LOCK_NB) == nil {
		removeAllAt(parent, name)
	}
}
