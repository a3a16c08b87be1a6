package hoststate

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"quoll/cli/internal/clone/internal/filefilter"
	"quoll/cli/internal/config"
	"quoll/internal/git"
	"quoll/internal/hint"
)

// These bound the untracked files of one repository in a snapshot.
const (
	maxUntrackedFiles = 200_000
	maxUntrackedBytes = 8 << 30
)

// hiddenFiles returns the files in an index that --hide matches.
func (r reader) hiddenFiles(index git.Git) ([]string, error) {
	if !r.filter.HidesAny() {
		return nil, nil
	}
	tracked, err := index.Fields("ls-files", "-z")
	return slices.DeleteFunc(tracked, func(name string) bool { return !r.hides(name) }), err
}

// chooseUntracked returns the untracked files that go in, and notes those that are withheld.
func (r reader) chooseUntracked() ([]string, error) {
	notIgnored, _, err := r.repo.Untracked()
	if err != nil {
		return nil, err
	}
	ignored, err := r.listIgnored()
	if err != nil {
		return nil, err
	}
	var taken []string
	var size int64
	for i, name := range slices.Concat(notIgnored, ignored) {
		isIgnored := i >= len(notIgnored)
		switch {
		case strings.HasSuffix(name, "/"): // An ignored directory is listed as a whole.
		case r.filter.Withholds(r.fromTop(name)):
			r.snapshot.Withheld = append(r.snapshot.Withheld, r.fromTop(name))
		case r.filter.Takes(r.fromTop(name), isIgnored):
			taken = append(taken, name)
			if info, err := os.Lstat(filepath.Join(r.repo.Top, name)); err == nil {
				size += info.Size()
			}
		}
	}
	if len(taken) > maxUntrackedFiles || size > maxUntrackedBytes {
		err := fmt.Errorf("its %d untracked files take %s, and a clone takes up to %d files and %s",
			len(taken), config.Size(size), maxUntrackedFiles, config.Size(maxUntrackedBytes))
		return nil, hint.Wrap(err, "have git ignore some, or leave them out with --hide")
	}
	return taken, nil
}

// listIgnored returns the files and directories that git ignores. An ignored directory may be huge, so it lists only
// those files inside one that --include matches.
func (r reader) listIgnored() ([]string, error) {
	args := []string{"ls-files", "-z", "--others", "--ignored", "--exclude-standard"}
	ignored, err := r.repo.Fields(append(args, "--directory")...)
	if err != nil || !r.filter.IncludesAny() {
		return ignored, err
	}
	all, err := r.repo.Fields(args...)
	if err != nil {
		return nil, err
	}
	for _, name := range all {
		if r.filter.Includes(r.fromTop(name)) {
			ignored = append(ignored, name)
		}
	}
	slices.Sort(ignored)
	return slices.Compact(ignored), nil
}

// revertHidden takes the user's uncommitted changes to hidden files out of a state.
func (r reader) revertHidden(state *git.State) error {
	w, err := r.store.Workspace()
	if err != nil {
		return err
	}
	head, err := w.TreeOf(state.Head)
	if err != nil {
		return err
	}
	isHidden := func(change git.Change) bool { return r.hides(change.Path) }
	state.Index, err = w.Pick(state.Index, head, isHidden)
	if err != nil {
		return err
	}
	state.Work, err = w.Pick(state.Work, head, isHidden)
	return err
}

// restoreLeftOut puts back the base's version of each file that is still on the disk but no longer goes in, so that
// it does not look deleted. A file that the user has since hidden, or no longer includes, stays out.
func (r reader) restoreLeftOut(state *git.State, base git.State) error {
	if base.Work == "" || base.Work == state.Work {
		return nil
	}
	w, err := r.store.Workspace()
	if err != nil {
		return err
	}
	oldFilter, err := filefilter.New(nil, r.store.Latest.Include)
	if err != nil {
		return err
	}
	state.Work, err = w.Pick(state.Work, base.Work, func(change git.Change) bool {
		isLeftOut := !change.Old.Exists() && r.repo.HasFile(change.Path)
		return isLeftOut && !r.hides(change.Path) && !oldFilter.Includes(r.fromTop(change.Path))
	})
	return err
}
