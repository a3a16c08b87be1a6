package main

import (
	"errors"
	"fmt"
	"io"
	"path"
	"regexp"
	"slices"
	"strings"

	"quoll/fsd/internal/pack"
	"quoll/fsd/internal/tree"
	"quoll/internal/ipc/clonewire"
	"quoll/internal/ipc/link"
	"quoll/internal/policy/paths"
	"quoll/schemas/clone"
)

// The limits of one checkpoint, which docs/clones.md lists.
const (
	maxRepositories = 1000
	maxNames        = 200_000 // refs, stashes and Git LFS objects
	maxName         = 4096
)

var packLimits = pack.Limits{Objects: 2_000_000, Bytes: 16 << 30, Blob: 4 << 30, Other: 32 << 20}

var (
	objectID = regexp.MustCompile(`^([0-9a-f]{40}|[0-9a-f]{64})$`)
	lfsID    = regexp.MustCompile(`^[0-9a-f]{64}$`)
	// refName is wider than git's own rule. The host makes up the names that it uses.
	refName = regexp.MustCompile(`^refs/(heads|tags)/[^\x00-\x20\x7f]+$`)
)

// receiveCheckpoint checks the guest's manifest and packs, and answers with a manifest that it has built itself.
func receiveCheckpoint(stream io.ReadWriter, folder int) error {
	wire := link.NewWire(stream, clonewire.MaxMessage)
	manifest, err := clone.ManifestCodec.Receive(wire)
	if err != nil {
		return fmt.Errorf("its list of repositories is damaged: %w", err)
	}
	if err := checkManifest(manifest); err != nil {
		return err
	}
	packs := pack.NewCopier(stream, packLimits)
	for i, repository := range manifest.Repositories {
		entry := tree.Entry{Dir: folder, Name: fmt.Sprint(i, ".pack")}
		file, err := entry.Create(0o600)
		if err != nil {
			return err
		}
		count, err := packs.Copy(file, len(repository.Work)/2)
		if err := errors.Join(err, file.Close()); err != nil {
			return err
		}
		if count == 0 {
			if err := entry.Remove(tree.File); err != nil {
				return err
			}
		}
	}
	return clone.ManifestCodec.Send(wire, manifest)
}

func checkManifest(m clone.Manifest) error {
	switch {
	case len(m.Repositories) == 0 || m.Repositories[0].Path != "" || m.Repositories[0].Kind != "" || len(m.Token) > maxName:
		return errors.New("it does not describe the clone")
	case len(m.Repositories) > maxRepositories:
		return fmt.Errorf("it has over %d repositories and worktrees", maxRepositories)
	}
	names, seen := 0, map[string]bool{}
	for _, r := range m.Repositories {
		names += len(r.Refs) + len(r.Stashes) + len(r.LFS)
		if names > maxNames {
			return fmt.Errorf("it has over %d refs, stashes and Git LFS objects", maxNames)
		}
		if seen[r.Path] || !validPath(r) {
			return fmt.Errorf("it has a repository at %.200q", r.Path)
		}
		seen[r.Path] = true
		if err := checkRepository(r, len(m.Repositories[0].Work)); err != nil {
			return err
		}
	}
	return nil
}

// validPath reports whether a repository is of a known kind, and where one of that kind can be.
func validPath(r clone.Repository) bool {
	switch {
	case len(r.Path) > maxName:
		return false
	case r.Kind == "worktree":
		return path.IsAbs(r.Path)
	case r.Kind != "" && r.Kind != "nested":
		return false
	case r.Path == "":
		return true
	}
	names, err := tree.Split(r.Path)
	return err == nil && !slices.ContainsFunc(names, func(name string) bool { return paths.Fold(name) == ".git" })
}

func checkRepository(r clone.Repository, idLength int) error {
	ids := slices.Concat([]string{r.Index, r.Work}, r.Stashes)
	if r.Head != "" {
		ids = append(ids, r.Head)
	}
	if r.Branch != "" && (!validRef(r.Branch) || !strings.HasPrefix(r.Branch, "refs/heads/")) {
		return fmt.Errorf("its HEAD names %.200q", r.Branch)
	}
	for _, ref := range r.Refs {
		if !validRef(ref.Name) {
			return fmt.Errorf("it has a ref named %.200q", ref.Name)
		}
		ids = append(ids, ref.ID)
	}
	for _, object := range r.LFS {
		if !lfsID.MatchString(object.Name) {
			return fmt.Errorf("it has a Git LFS object named %.200q", object.Name)
		}
		if object.ID != "" {
			ids = append(ids, object.ID)
		}
	}
	for _, id := range ids {
		if !objectID.MatchString(id) || len(id) != idLength {
			return fmt.Errorf("it has %.200q in the place of an object's id", id)
		}
	}
	return nil
}

func validRef(name string) bool { return len(name) <= maxName && refName.MatchString(name) }
