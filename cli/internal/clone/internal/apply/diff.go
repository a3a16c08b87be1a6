package apply

import (
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"quoll/cli/internal/clone/internal/workspace"
	"quoll/cli/internal/patch"
	"quoll/internal/git"
)

// differ has the jailed git describe comparisons.
type differ struct {
	w           *workspace.Workspace
	findRenames bool
	patches     Patches
	prefix      string
	// protected has the paths, in the repository, of the files that the host's tools may run.
	protected map[string]bool
}

// describe returns the files of a comparison, with git's counts and patches.
// Git prints the three in separate runs, each in the same order.
func (d differ) describe(c comparison) ([]File, error) {
	if c.from == c.to {
		return nil, nil
	}
	raw, err := d.diff(c, "-z")
	if err != nil {
		return nil, err
	}
	changes, err := git.ParseChanges(raw)
	if err != nil {
		return nil, err
	}
	numstat, err := d.diff(c, "-z", "--numstat")
	if err != nil {
		return nil, err
	}
	counts := git.Split(numstat)
	sections, err := d.patchSections(c)
	if err != nil {
		return nil, err
	}

	var files []File
	for _, change := range changes {
		ownCounts, ownSections := d.outputLengths(change)
		if len(counts) < ownCounts || len(sections) < ownSections {
			return nil, errors.New("git's lists of the changes do not agree")
		}
		files = append(files, d.newFile(c.repository, change, counts[0], sections[:ownSections]))
		counts = counts[ownCounts:]
		sections = sections[ownSections:]
	}
	return files, nil
}

func (d differ) diff(c comparison, options ...string) (string, error) {
	renames := "--no-renames"
	if d.findRenames {
		renames = "--find-renames"
	}
	return d.w.Pipe("", slices.Concat([]string{"diff-tree", "-r", renames}, options, []string{c.from, c.to})...)
}

func (d differ) patchSections(c comparison) ([]string, error) {
	if d.patches == NoPatches {
		return nil, nil
	}
	dir := path.Join(d.prefix, c.repository)
	from, to := path.Join("a", dir)+"/", path.Join("b", dir)+"/"
	options := []string{"--patch", "--src-prefix=" + from, "--dst-prefix=" + to}
	if d.patches == ExactPatches {
		options = append(options, "--binary")
	}
	text, err := d.diff(c, options...)
	if err != nil {
		return nil, err
	}
	return patch.Split(text), nil
}

// outputLengths returns how many records of --numstat and how many sections of the patch git prints for a change.
func (d differ) outputLengths(change git.Change) (counts, sections int) {
	counts, sections = 1, 1
	if change.OldPath != "" {
		counts = 3 // The two names follow in records of their own.
	} else if change.ChangesType() {
		sections = 2 // One removes the old file, and one adds the new.
	}
	if d.patches == NoPatches {
		sections = 0
	}
	return counts, sections
}

func (d differ) newFile(repository string, change git.Change, count string, sections []string) File {
	file := File{Change: change, RunByHost: d.protected[change.Path], Patch: strings.Join(sections, "")}
	file.Path = path.Join(repository, change.Path)
	_, err := fmt.Sscanf(count, "%d\t%d", &file.Added, &file.Removed)
	file.Binary = err != nil // For a binary file, git prints dashes.
	if change.OldPath == "" {
		return file
	}
	file.OldPath = path.Join(repository, change.OldPath)
	if path.Join(d.prefix, repository) != "" {
		// Git puts no prefix in the lines that name a rename.
		from, to := path.Join(d.prefix, file.OldPath), path.Join(d.prefix, file.Path)
		file.Patch = patch.Renamed(file.Patch, git.Quote(from), git.Quote(to))
	}
	return file
}
