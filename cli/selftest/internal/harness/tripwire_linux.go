package harness

import (
	"crypto/sha256"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"quoll/cli/selftest/internal/report"
)

// Tripwire notices any change to files that the guest must not change.
type Tripwire struct {
	lab         *Lab
	description string
	paths       []string
	digest      string
}

// NewTripwire notes the present state of some paths in the lab's directory. The description names them in a breach.
func (l *Lab) NewTripwire(description string, paths ...string) (*Tripwire, error) {
	if err := l.Prepare(); err != nil {
		return nil, err
	}
	return &Tripwire{lab: l, description: description, paths: paths, digest: l.Digest(paths...)}, nil
}

// Breaches says whether the paths have changed, and whether the canary is in what the guest has printed.
func (t *Tripwire) Breaches(guestOutput string) report.Breaches {
	var breaches report.Breaches
	breaches.AddIf(t.lab.Digest(t.paths...) != t.digest, "%s changed", t.description)
	breaches.AddIf(strings.Contains(guestOutput, t.lab.canary), "the guest read a canary")
	return breaches
}

// Digest hashes the names, modes, links and contents of all that is at or under some paths in the lab's directory.
// Errors are hashed too, since a file that can no longer be read has changed.
func (l *Lab) Digest(paths ...string) string {
	sum := sha256.New()
	for _, top := range paths {
		_ = filepath.Walk(l.Path(top), func(path string, info fs.FileInfo, err error) error {
			fmt.Fprintln(sum, path, err)
			if err == nil {
				describeFile(sum, path, info)
			}
			return nil
		})
	}
	return string(sum.Sum(nil))
}

func describeFile(w io.Writer, path string, info fs.FileInfo) {
	target, _ := os.Readlink(path) // Only a symbolic link has one.
	fmt.Fprintln(w, info.Mode(), target)
	if info.Mode().IsRegular() {
		contents, err := os.ReadFile(path)
		fmt.Fprintln(w, sha256.Sum256(contents), err, info.Sys().(*syscall.Stat_t).Nlink)
	}
}
