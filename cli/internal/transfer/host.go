package transfer

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"quoll/cli/internal/config"
	"quoll/cli/internal/nofollow"
	"quoll/internal/bundle"
	"quoll/internal/hint"
)

// maxLinks is how many links Linux follows in one path.
const maxLinks = 40

// resolve returns an absolute path with no link in it, whose last name need not exist.
// It follows no link that a guest could have made, and refuses a path in Quoll's own state.
func (c Copier) resolve(typed string) (string, error) {
	if !filepath.IsAbs(typed) {
		workingDir, err := unix.Getwd()
		if err != nil {
			return "", err
		}
		typed = workingDir + "/" + typed // Cleaning it would take a ".." past a link.
	}
	resolved := "/"
	names := strings.Split(typed, "/")
	links := 0
	for len(names) > 0 {
		next := filepath.Join(resolved, names[0])
		names = names[1:]
		target, err := os.Readlink(next)
		if err != nil { // It is no link.
			resolved = next
			continue
		}
		//guard:cp-links
		if isInAny(c.GuestWritable, next) {
			return "", hint.New(next+" is a link in a writable share, so a guest may have made it",
				"if you mean where it leads, name that")
		}
		links++
		if links > maxLinks {
			return "", unix.ELOOP
		}
		if filepath.IsAbs(target) {
			resolved = "/"
		}
		names = append(strings.Split(target, "/"), names...)
	}
	if isInAny(c.Home.PrivateDirs(), resolved) {
		return "", fmt.Errorf("%s is Quoll's own state", resolved)
	}
	return resolved, nil
}

func isInAny(dirs []string, path string) bool {
	return slices.ContainsFunc(dirs, func(dir string) bool {
		_, inside := config.Within(dir, path)
		return inside
	})
}

// openSource returns the directory that holds a source, and the source's name there.
func (c Copier) openSource(typed string) (*os.File, string, error) {
	parent, name := filepath.Split(typed)
	if bundle.Inside(typed) {
		parent, name = typed, "."
	}
	resolved, err := c.resolve(parent)
	if err != nil {
		return nil, "", err
	}
	for _, own := range c.Home.PrivateDirs() {
		if _, holds := config.Within(filepath.Join(resolved, name), own); holds {
			return nil, "", fmt.Errorf("it holds Quoll's own state, in %s", filepath.Dir(own))
		}
	}
	dir, err := nofollow.OpenDir(resolved)
	return dir, name, err
}

// destination is where on the host a copy goes.
type destination struct {
	// dir is the destination's parent. If the destination is a directory, it is that itself, and name is ".".
	dir  *os.File
	name string
	// kind is what is there now.
	kind bundle.Kind
}

func (d destination) fd() int { return int(d.dir.Fd()) }

func (d destination) cannotWrite(cause error) error {
	return fmt.Errorf("cannot write in %s: %w", d.dir.Name(), cause)
}

// openDestination returns a destination whose dir the caller must close.
func (c Copier) openDestination(typed string) (destination, error) {
	resolved, err := c.resolve(typed)
	if err != nil {
		return destination{}, err
	}
	dir := filepath.Dir(resolved)
	d := destination{name: filepath.Base(resolved), kind: bundle.Absent}
	if info, err := os.Lstat(resolved); err == nil && info.IsDir() {
		dir = resolved
		d = destination{name: ".", kind: bundle.Dir}
	} else if err == nil {
		d.kind = bundle.File
	}
	d.dir, err = nofollow.OpenDir(dir)
	if err != nil {
		return destination{}, fmt.Errorf("%s: %w", dir, err)
	}
	return d, nil
}
