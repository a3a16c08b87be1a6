// Package checkpoint receives a clone's checkpoint from a guest, which it distrusts. What passes is within the limits,
// and holds nothing that the host's git could read as an option, a second line or a path out of the clone.
package checkpoint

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

// Receive checks the guest's manifest and packs, and answers with a manifest that it has built itself.
// It writes the Nth pack to N.pack in dir, unless that pack is empty.
func Receive(stream io.ReadWriter, dir int) error {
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
		entry := tree.Entry{Dir: dir, Name: fmt.Sprint(i, ".pack")}
		hashSize := len(repository.Work) / 2 // An id has two digits for each byte.
		if err := storePack(packs, entry, hashSize); err != nil {
			return err
		}
	}
	return clone.ManifestCodec.Send(wire, manifest)
}

func storePack(packs *pack.Copier, to tree.Entry, hashSize int) error {
	file, err := to.Create(0o600)
	if err != nil {
		return err
	}
	objects, copyErr := packs.Copy(file, hashSize)
	if err := errors.Join(copyErr, file.Close()); err != nil {
		return err
	}
	if objects == 0 {
		return to.Remove(tree.File)
	}
	return nil
}

func checkManifest(m clone.Manifest) error {
	startsWithClone := len(m.Repositories) > 0 && m.Repositories[0].Path == "" && m.Repositories[0].Kind == ""
	if !startsWithClone || len(m.Token) > maxName {
		return errors.New("it does not describe the clone")
	}
	if len(m.Repositories) > maxRepositories {
		return fmt.Errorf("it has over %d repositories and worktrees", maxRepositories)
	}
	names := 0
	seen := map[string]bool{}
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
	if r.Branch != "" && (!IsRefName(r.Branch) || !strings.HasPrefix(r.Branch, "refs/heads/")) {
		return fmt.Errorf("its HEAD names %.200q", r.Branch)
	}
	for _, ref := range r.Refs {
		if !IsRefName(ref.Name) {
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
		if !IsObjectID(id) || len(id) != idLength {
			return fmt.Errorf("it has %.200q in the place of an object's id", id)
		}
	}
	return nil
}

// IsObjectID reports whether id is a whole SHA-1 or SHA-256 name of a git object.
func IsObjectID(id string) bool { return objectID.MatchString(id) }

// IsRefName reports whether name is that of a branch or a tag, on one line and of bounded length.
func IsRefName(name string) bool { return len(name) <= maxName && refName.MatchString(name) }
