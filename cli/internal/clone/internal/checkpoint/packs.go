package checkpoint

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"quoll/cli/internal/config"
	"quoll/cli/internal/store/atomicfile"
	"quoll/cli/internal/store/sparse"
	"quoll/internal/git"
	"quoll/internal/hint"
)

// packArgs returns the arguments of a command that packs what git.Revisions lists.
func (s *Store) packArgs(more ...string) []string {
	args := []string{"pack-objects", "--quiet", "--revs", "--non-empty", "--delta-base-offset"}
	if s.Record.Partial {
		args = append(args, "--missing=allow-any")
	}
	return append(args, more...)
}

// Pack has the jailed git pack what ids reach and those in exclude do not. It returns the paths of the pack and then
// of its index, which last until Close. If there is nothing to pack, it returns none.
func (s *Store) Pack(ids, exclude []string, options ...string) ([]string, error) {
	w, err := s.Workspace()
	if err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp(w.Path("."), "out-")
	if err != nil {
		return nil, err
	}
	args := append(s.packArgs(options...), filepath.Base(dir)+"/pack")
	if _, err := w.Pipe(git.Revisions(ids, exclude), args...); err != nil {
		return nil, err
	}
	files := FilesIn(dir, "")
	slices.Reverse(files) // By name, .idx comes before .pack.
	return files, nil
}

// Import has the user's git pack what ids reach and the base does not, where the jailed git can read it.
// The user's own packs are never copied, since one could hold a stashed key.
func (s *Store) Import(from git.Checkout, ids []string, base git.State) error {
	known := base.Objects()
	ids = slices.DeleteFunc(slices.Clone(ids), func(id string) bool {
		_, found := slices.BinarySearch(known, id)
		return found
	})
	if len(ids) == 0 {
		return nil
	}
	if base.Head != "" {
		known = append(known, base.Head+"^{tree}")
	}
	known, err := from.Existing(known)
	if err != nil {
		return err
	}
	// The first import is the whole history, so it goes straight to the store.
	dir := s.Path(packsDir)
	if len(s.Record.Checkpoints) > 0 {
		w, err := s.Workspace()
		if err != nil {
			return err
		}
		dir = w.Path(packsDir)
	}
	_, err = from.Pipe(git.Revisions(ids, known), s.packArgs("--window=0", filepath.Join(dir, "pack"))...)
	return err
}

// StoreObjects copies what ids reach from the workspace to the store. The rest of what a guest sent is thrown away.
func (s *Store) StoreObjects(ids []string) error {
	if s.workspace == nil {
		return nil
	}
	files, err := s.Pack(ids, s.Latest.objects(), "--local", "--window=0")
	if err != nil {
		return err
	}
	return s.installPacks(files)
}

func (s *Store) installPacks(files []string) error {
	for _, file := range files {
		target := s.Path(packsDir, filepath.Base(file))
		// A pack of that name has the same objects, and may be all that holds a checkpoint. It is not replaced.
		if _, err := os.Stat(target); err == nil {
			continue
		}
		if err := atomicfile.Commit(file, target); err != nil {
			return err
		}
	}
	return nil
}

// KeepPacks marks the present packs as never to be repacked. It is for those of the first checkpoint.
func (s *Store) KeepPacks() error {
	for _, pack := range FilesIn(s.Path(packsDir), ".pack") {
		if err := os.WriteFile(strings.TrimSuffix(pack, ".pack")+".keep", nil, 0o600); err != nil {
			return err
		}
	}
	return nil
}

// These limits are for the packs after the first checkpoint's, whose number and size a guest chooses.
const (
	// maxPacks is the number at which they are repacked.
	maxPacks = 60
	// maxStoredBytes bounds their size together.
	maxStoredBytes = 32 << 30
)

// laterPacks returns the packs that KeepPacks has not marked, as paths with no suffix, and their size together.
func (s *Store) laterPacks() (stems []string, size int64) {
	for _, pack := range FilesIn(s.Path(packsDir), ".pack") {
		stem := strings.TrimSuffix(pack, ".pack")
		if _, err := os.Stat(stem + ".keep"); err != nil {
			stems = append(stems, stem)
			size += sparse.Used(pack)
		}
	}
	return stems, size
}

// CollectGarbage frees the objects of dropped checkpoints, once the packs have reached a limit.
// If they are too large, it first drops every checkpoint that is neither pinned nor needed.
func (s *Store) CollectGarbage() error {
	old, size := s.laterPacks()
	if len(old) < maxPacks && size < maxStoredBytes {
		return nil
	}
	if size >= maxStoredBytes {
		if err := s.pruneAndSave(0); err != nil {
			return err
		}
	}
	if err := s.repack(old); err != nil {
		return err
	}
	if _, size := s.laterPacks(); size >= maxStoredBytes {
		err := fmt.Errorf("its checkpoints take over %s", config.Size(maxStoredBytes))
		return hint.Wrap(err, "apply its work, and make a new VM")
	}
	return nil
}

// repack replaces some packs with one that has just the objects that are still needed.
func (s *Store) repack(oldStems []string) error {
	needed, inFirst, err := s.neededObjects()
	if err != nil {
		return err
	}
	files, err := s.Pack(needed, inFirst)
	if err != nil {
		return err
	}
	if err := s.installPacks(files); err != nil {
		return err
	}
	for _, stem := range oldStems {
		isThisPack := func(file string) bool { return filepath.Base(file) == filepath.Base(stem)+".pack" }
		if !slices.ContainsFunc(files, isThisPack) {
			// If they stay, the next repack removes them.
			_ = os.Remove(stem + ".idx")
			_ = os.Remove(stem + ".pack")
		}
	}
	return nil
}

// neededObjects returns the objects that the record and its checkpoints name, and those that the first one names.
func (s *Store) neededObjects() (needed, inFirst []string, err error) {
	entries := slices.Clone(s.Record.Checkpoints)
	if s.Record.Pending != nil {
		entries = append(entries, s.Record.Pending.Entry)
	}
	needed = []string{s.Record.Published.Commit, s.Record.Published.Delivered}
	for i, entry := range entries {
		c, err := s.Load(entry.Number)
		if err != nil {
			return nil, nil, err
		}
		if i == 0 {
			inFirst = c.objects()
		}
		needed = append(needed, c.objects()...)
		slices.Sort(needed)
		needed = slices.Compact(needed)
	}
	return needed, inFirst, nil
}
