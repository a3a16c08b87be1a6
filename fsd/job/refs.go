package main

import (
	"errors"
	"io"
	"maps"
	"path"
	"slices"
	"strings"

	"quoll/fsd/internal/tree"
	"quoll/schemas/clone"
	"quoll/schemas/job"
)

// gitDirOf returns the innermost git directory of the host's that a path is in, as job.Change has it.
func (r review) gitDirOf(names []string) (found string) {
	folder := r.host
	for depth, name := range names {
		has := func(name string) bool { return tree.Entry{Dir: folder, Name: name}.Exists() }
		if has("HEAD") && has("objects") && has("refs") {
			found = path.Join(append([]string{"."}, names[:depth]...)...)
		}
		folder, _ = tree.Entry{Dir: folder, Name: name}.OpenDir() // The host may have no such directory.
		defer tree.Close(folder)
		if name == ".git" && depth == len(names)-1 && (tree.Entry{Dir: folder, Name: "objects"}).Exists() {
			found = path.Join(names...)
		}
	}
	return found
}

// refs describes what the guest has written in a git directory. It leaves out whatever git would not take for a ref.
func (r review) refs(where job.GitDir) (clone.Repository, error) {
	contentsOf := func(name string) string {
		names, err := tree.Split(path.Join(where.Path, name))
		if err != nil {
			return ""
		}
		version, _ := read(r.layer.Upper, names, io.Discard) // What cannot be read names nothing.
		return string(version.Text)
	}
	var repository clone.Repository
	head := strings.TrimSpace(contentsOf(where.Head))
	if branch, symbolic := strings.CutPrefix(head, "ref: "); symbolic && validRef(branch) {
		repository.Branch = branch
	} else if objectID.MatchString(head) {
		repository.Head = head
	}

	refs := map[string]string{}
	for line := range strings.Lines(contentsOf("packed-refs")) {
		id, name, _ := strings.Cut(strings.TrimSpace(line), " ")
		refs[name] = id
	}
	changed, err := r.touched([]string{path.Join(where.Path, "refs"), path.Join(where.Path, "reftable")})
	if err != nil {
		return repository, err
	}
	for _, file := range changed {
		name := strings.TrimPrefix(file, where.Path+"/")
		if strings.HasPrefix(name, "reftable/") {
			return repository, errors.New("its refs are in a reftable, which review mode cannot read")
		}
		if id := strings.TrimSpace(contentsOf(name)); id != "" {
			refs[name] = id
		}
	}
	for _, name := range slices.Sorted(maps.Keys(refs)) {
		if validRef(name) && objectID.MatchString(refs[name]) {
			repository.Refs = append(repository.Refs, clone.Ref{Name: name, ID: refs[name]})
		}
	}
	for line := range strings.Lines(contentsOf("logs/refs/stash")) {
		if fields := strings.Fields(line); len(fields) > 1 && objectID.MatchString(fields[1]) {
			repository.Stashes = append(repository.Stashes, fields[1])
		}
	}
	slices.Reverse(repository.Stashes)
	return repository, nil
}
