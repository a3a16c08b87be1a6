package review

import (
	"errors"
	"io"
	"maps"
	"path"
	"slices"
	"strings"

	"quoll/fsd/internal/checkpoint"
	"quoll/fsd/internal/tree"
	"quoll/schemas/clone"
	"quoll/schemas/fsdjob"
)

// gitDirOf returns the innermost git directory of the host's that a path is in, as fsdjob.Change has it.
func (r Review) gitDirOf(names []string) string {
	found := ""
	dir := r.host
	has := func(name string) bool { return tree.Entry{Dir: dir, Name: name}.Exists() }
	for depth, name := range names {
		if has("HEAD") && has("objects") && has("refs") {
			found = path.Join(".", path.Join(names[:depth]...))
		}
		dir, _ = tree.Entry{Dir: dir, Name: name}.OpenDir() // The host may have no such directory.
		defer tree.Close(dir)
		if name == ".git" && depth == len(names)-1 && has("objects") {
			found = path.Join(names...)
		}
	}
	return found
}

// Refs describes what the guest has written in a git directory. It leaves out whatever git would not take for a ref.
func (r Review) Refs(gitDir fsdjob.GitDir) (clone.Repository, error) {
	refs, err := r.readRefs(gitDir.Path)
	if err != nil {
		return clone.Repository{}, err
	}
	repository := clone.Repository{Refs: refs, Stashes: parseStashes(r.guestText(gitDir.Path, "logs/refs/stash"))}
	head := strings.TrimSpace(r.guestText(gitDir.Path, gitDir.Head))
	if branch, isSymbolic := strings.CutPrefix(head, "ref: "); isSymbolic && checkpoint.IsRefName(branch) {
		repository.Branch = branch
	} else if checkpoint.IsObjectID(head) {
		repository.Head = head
	}
	return repository, nil
}

// guestText returns the guest's version of a file in a git directory, or "" if it has none that can be read.
func (r Review) guestText(gitDir, name string) string {
	names, err := tree.Split(path.Join(gitDir, name))
	if err != nil {
		return ""
	}
	version, _ := readVersion(r.layer.Upper, names, io.Discard) // With an error, it has no text.
	return string(version.Text)
}

// readRefs returns the guest's packed and loose refs, in order. A loose one overrides a packed one.
func (r Review) readRefs(gitDir string) ([]clone.Ref, error) {
	ids := map[string]string{}
	for line := range strings.Lines(r.guestText(gitDir, "packed-refs")) {
		id, name, _ := strings.Cut(strings.TrimSpace(line), " ")
		ids[name] = id
	}
	touched, err := r.touchedPaths([]string{path.Join(gitDir, "refs"), path.Join(gitDir, "reftable")})
	if err != nil {
		return nil, err
	}
	for _, file := range touched {
		name := strings.TrimPrefix(file, gitDir+"/")
		if strings.HasPrefix(name, "reftable/") {
			return nil, errors.New("its refs are in a reftable, which review mode cannot read")
		}
		if id := strings.TrimSpace(r.guestText(gitDir, name)); id != "" {
			ids[name] = id
		}
	}
	var refs []clone.Ref
	for _, name := range slices.Sorted(maps.Keys(ids)) {
		if checkpoint.IsRefName(name) && checkpoint.IsObjectID(ids[name]) {
			refs = append(refs, clone.Ref{Name: name, ID: ids[name]})
		}
	}
	return refs, nil
}

// parseStashes returns the ids in the stash's reflog, newest first.
func parseStashes(reflog string) []string {
	var ids []string
	for line := range strings.Lines(reflog) {
		if fields := strings.Fields(line); len(fields) > 1 && checkpoint.IsObjectID(fields[1]) {
			ids = append(ids, fields[1])
		}
	}
	slices.Reverse(ids)
	return ids
}
