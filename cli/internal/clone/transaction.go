package clone

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"

	"quoll/cli/internal/report"
	"quoll/cli/internal/store"
	"quoll/internal/git"
)

// This file changes the user's files, indexes and branches, all of them or none.
//
// First everything is staged beside its place. Then each file is moved, with the old one kept, and each branch.
// If any of that fails, all is moved back. A journal lets the next command go on from wherever one was killed,
// and meanwhile git's own index.lock keeps the user from committing half of it.

const journalName = "apply.json"

// The phases of a transaction.
const (
	phaseStaging   = "staging"
	phaseMoving    = "moving"
	phaseUndoing   = "undoing"
	phaseFinishing = "finishing"
)

type transaction struct {
	Version int    `json:"version"`
	Phase   string `json:"phase"`
	// Stage is a directory at the clone's top, so on the same file system. It has new/PATH, and old/N for the Nth file.
	Stage        string           `json:"stage"`
	Files        []fileMove       `json:"files"`
	Repositories []repositoryMove `json:"repositories"`
	// Entry is the checkpoint that has the advanced base.
	Entry Entry `json:"entry"`
}

// A fileMove adds, replaces or removes a file. Removals come first.
type fileMove struct {
	Path []byte  `json:"path"` // from the clone's top, in any encoding
	Old  *fileID `json:"old"`
	New  *fileID `json:"new"`
}

type repositoryMove struct {
	Path   string `json:"path"`
	GitDir string `json:"git_dir"`
	// OldIndex is the sum of the index that the staged one replaces.
	OldIndex string `json:"old_index"`
	Branch   string `json:"branch"`
	OldHead  string `json:"old_head"`
	NewHead  string `json:"new_head"`
}

// A fileID changes when a file is written or replaced, and not when it is moved.
type fileID struct {
	Inode    uint64      `json:"inode"`
	Size     int64       `json:"size"`
	Modified int64       `json:"modified"`
	Mode     os.FileMode `json:"mode"`
}

// identify returns nil for a directory, or if nothing is there.
func identify(path string) *fileID {
	info, err := os.Lstat(path)
	if err != nil || info.IsDir() {
		return nil
	}
	return &fileID{info.Sys().(*syscall.Stat_t).Ino, info.Size(), info.ModTime().UnixNano(), info.Mode()}
}

func (id *fileID) isAt(path string) bool {
	found := identify(path)
	return id != nil && found != nil && *found == *id
}

func sumOf(path string) string {
	data, _ := os.ReadFile(path) // A new repository has no index.
	return fmt.Sprintf("%x", sha256.Sum256(data))
}

// errChanged means that the user has changed something since the apply looked at it.
type errChanged struct{ path string }

func (e errChanged) Error() string { return e.path + " has changed meanwhile\nhint: apply again" }

func (c *Clone) setPhase(t *transaction, phase string) error {
	t.Phase = phase
	return store.Save(c.Home, c.path(journalName), t)
}

func (c *Clone) transact(steps []*step, entry Entry) error {
	t := &transaction{Version: version, Stage: ".quoll-apply-" + rand.Text()[:10], Entry: entry}
	// A submodule's branch moves before the one whose commits name it.
	for _, s := range slices.Backward(steps) {
		t.Repositories = append(t.Repositories, repositoryMove{Path: s.base.Path, GitDir: s.repository.GitDir, Branch: s.host.Branch, OldHead: s.host.Head, NewHead: s.head})
	}
	if err := c.setPhase(t, phaseStaging); err != nil {
		return err
	}
	err := c.stage(t, steps)
	if err == nil {
		err = c.setPhase(t, phaseMoving)
	}
	if err != nil {
		return errors.Join(fmt.Errorf("nothing was applied: %w", err), c.clearUp(t))
	}
	return c.complete(t)
}

// manyFiles is the number from which flushing every disk is quicker than flushing each file.
const manyFiles = 500

func (c *Clone) stage(t *transaction, steps []*step) (err error) {
	stage := filepath.Join(c.record.Share.Host, t.Stage)
	if err := os.MkdirAll(filepath.Join(stage, "old"), 0o700); err != nil {
		return err
	}
	if err := os.WriteFile(filepath.Join(stage, ".gitignore"), []byte("*\n"), 0o600); err != nil {
		return err
	}
	var removals, others []fileMove
	var staged []string
	for i, s := range steps {
		if err := c.stageFiles(s, filepath.Join(stage, "new", s.base.Path)); err != nil {
			return err
		}
		for _, change := range s.writes {
			name := path.Join(s.base.Path, change.Path)
			move := fileMove{Path: []byte(name), Old: s.found[change.Path]}
			if !change.New.IsFile() {
				removals = append(removals, move)
				continue
			}
			if err := keepPermissions(move.Old, filepath.Join(stage, "new", name)); err != nil {
				return err
			}
			move.New = identify(filepath.Join(stage, "new", name))
			others = append(others, move)
			if move.New.Mode.IsRegular() {
				staged = append(staged, filepath.Join(stage, "new", name))
			}
		}
		r := &t.Repositories[len(steps)-1-i]
		if r.OldIndex, err = c.stageIndex(s, t.stagedIndex(*r)); err != nil {
			return err
		}
		staged = append(staged, t.stagedIndex(*r))
	}
	t.Files = slices.Concat(removals, others)
	return flush(staged)
}

// keepPermissions lets nobody read a new version of a file who could not read the old one.
func keepPermissions(old *fileID, staged string) error {
	now := identify(staged)
	if old == nil || !old.Mode.IsRegular() || !now.Mode.IsRegular() {
		return nil
	}
	mode := old.Mode.Perm() &^ 0o111
	if now.Mode&0o100 != 0 {
		mode |= mode & 0o444 >> 2
	}
	return os.Chmod(staged, mode)
}

func flush(paths []string) error {
	if len(paths) >= manyFiles {
		unix.Sync()
		return nil
	}
	for _, name := range paths {
		file, err := os.Open(name)
		if err != nil {
			return err
		}
		if err := errors.Join(file.Sync(), file.Close()); err != nil {
			return err
		}
	}
	return nil
}

func (t *transaction) stagedIndex(r repositoryMove) string { return filepath.Join(r.GitDir, t.Stage) }

// resumeApply goes on with a transaction that was cut off.
func (c *Clone) resumeApply() error {
	t, err := store.Load[transaction](c.path(journalName), version)
	if errors.Is(err, os.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	if t.Phase == phaseStaging {
		return c.clearUp(&t)
	}
	err = c.complete(&t)
	if _, unsettled := os.Stat(c.path(journalName)); unsettled == nil {
		return err
	} else if err != nil {
		report.Say(fmt.Sprintf("an apply of %s was cut off, and has been taken back: %v", c.Name, err))
	} else {
		report.Say(fmt.Sprintf("an apply of %s was cut off, and has been finished", c.Name))
	}
	return nil
}

// complete takes a transaction that has been staged to its end, or else back. No signal stops it.
func (c *Clone) complete(t *transaction) error {
	ctx := context.WithoutCancel(c.ctx)
	cause := errors.New("it could not be finished")
	if t.Phase == phaseMoving {
		if cause = c.moveAll(ctx, t); cause == nil {
			cause = c.setPhase(t, phaseFinishing)
		}
		if cause != nil {
			_ = c.setPhase(t, phaseUndoing) // On a full disk, it is taken back all the same.
		}
	}
	if t.Phase == phaseUndoing {
		if err := c.moveAllBack(ctx, t); err != nil {
			return fmt.Errorf("%w\nand it could not be taken back: %w", cause, err)
		}
		return errors.Join(fmt.Errorf("nothing was applied: %w", cause), c.clearUp(t))
	}
	for _, r := range t.Repositories {
		if lock := filepath.Join(r.GitDir, "index.lock"); sameFile(lock, t.stagedIndex(r)) {
			if err := store.Commit(lock, filepath.Join(r.GitDir, "index")); err != nil {
				return err
			}
		}
	}
	if c.record.find(t.Entry.Number) == nil {
		if err := c.commit(t.Entry); err != nil {
			return err
		}
	}
	if err := c.clearUp(t); err != nil {
		return err
	}
	for _, r := range t.Repositories {
		// This only spares the next `git status` some reading.
		if opened, err := openRepository(ctx, c.record.Share.Host, r.Path); err == nil && r.OldHead != r.NewHead {
			_ = opened.unfiltered.Run("update-index", "-q", "--ignore-submodules", "--refresh")
		}
	}
	return nil
}

func (c *Clone) moveAll(ctx context.Context, t *transaction) error {
	// These are opened while the config is still the user's own.
	var opened []*repository
	for _, r := range t.Repositories {
		repository, err := openRepository(ctx, c.record.Share.Host, r.Path)
		if err != nil {
			return err
		}
		opened = append(opened, repository)
		if err := t.lockIndex(r); err != nil {
			return err
		}
		branch, head, err := repository.ReadHead()
		if err != nil {
			return err
		} else if branch != r.Branch || head != r.OldHead && head != r.NewHead {
			return errChanged{filepath.Join(r.GitDir, "HEAD")}
		}
	}
	top := git.Checkout{Top: c.record.Share.Host}
	changed := map[string]bool{}
	for i, move := range t.Files {
		if err := t.moveFile(top, i, move); err != nil {
			return err
		}
		changed[filepath.Dir(filepath.Join(top.Top, string(move.Path)))] = true
	}
	var dirs []string
	for dir := range changed {
		if _, err := os.Lstat(dir); err == nil && identify(dir) == nil {
			dirs = append(dirs, dir)
		}
	}
	if err := flush(dirs); err != nil {
		return err
	}
	for i, r := range t.Repositories {
		if err := c.moveHead(opened[i], r.Branch, r.OldHead, r.NewHead); err != nil {
			return err
		}
	}
	return nil
}

// lockIndex takes git's own lock, with the staged index as its contents.
func (t *transaction) lockIndex(r repositoryMove) error {
	index := filepath.Join(r.GitDir, "index")
	if !sameFile(index+".lock", t.stagedIndex(r)) {
		if err := os.Link(t.stagedIndex(r), index+".lock"); errors.Is(err, os.ErrExist) {
			return fmt.Errorf("%s.lock exists, so another git is at work there\nhint: apply again when it has ended", index)
		} else if err != nil {
			return err
		}
	}
	if sumOf(index) != r.OldIndex {
		return errChanged{index}
	}
	return nil
}

func (t *transaction) moveFile(top git.Checkout, number int, move fileMove) error {
	name := string(move.Path)
	place := filepath.Join(top.Top, name)
	kept, staged := filepath.Join(top.Top, t.Stage, "old", fmt.Sprint(number)), filepath.Join(top.Top, t.Stage, "new", name)
	if move.Old != nil && identify(kept) == nil {
		if !move.Old.isAt(place) || top.Obstacle(name) != "" {
			return errChanged{place}
		}
		if err := os.Rename(place, kept); err != nil {
			return err
		}
	}
	if move.Old != nil && !move.Old.isAt(kept) {
		return errChanged{place}
	}
	if move.New == nil {
		removeEmptyParents(top, name)
		return nil
	}
	if identify(staged) == nil {
		return nil // It was moved before the cut.
	}
	if top.Obstacle(name) != "" {
		return errChanged{place}
	}
	return moveIn(staged, place)
}

// moveIn moves a file to where there is nothing, or only empty directories.
func moveIn(from, to string) error {
	if err := os.MkdirAll(filepath.Dir(to), 0o777); err != nil {
		return err
	}
	removeEmptyTree(to)
	if _, err := os.Lstat(to); err == nil {
		return errChanged{to}
	}
	return os.Rename(from, to)
}

func removeEmptyTree(dir string) {
	if info, err := os.Lstat(dir); err != nil || !info.IsDir() {
		return
	}
	entries, _ := os.ReadDir(dir) // Then it stays.
	for _, entry := range entries {
		removeEmptyTree(filepath.Join(dir, entry.Name()))
	}
	_ = syscall.Rmdir(dir) // One that holds a file stays.
}

// removeEmptyParents does as git does, and like git it leaves the user's own directory.
func removeEmptyParents(top git.Checkout, name string) {
	for dir := path.Dir(name); dir != "." && top.Obstacle(name) == ""; dir = path.Dir(dir) {
		if whole := filepath.Join(top.Top, dir); sameFile(whole, ".") || syscall.Rmdir(whole) != nil {
			return
		}
	}
}

// moveHead moves a branch, or a detached HEAD, unless it is there already.
func (c *Clone) moveHead(r *repository, branch, from, to string) error {
	if from == to {
		return nil
	}
	ref := cmp.Or(branch, "HEAD")
	args := []string{"update-ref", "--no-deref", "-m", "quoll apply " + c.Name, ref, to, from}
	if to == "" {
		args = []string{"update-ref", "-d", ref, from}
	}
	err := r.With("GIT_CONFIG_PARAMETERS='core.fsync=reference'").Run(args...)
	if now, readErr := r.Optional("rev-parse", "--quiet", "--verify", ref); readErr == nil && now == to {
		return nil
	}
	return err
}

func (c *Clone) moveAllBack(ctx context.Context, t *transaction) error {
	top := git.Checkout{Top: c.record.Share.Host}
	for i, move := range slices.Backward(t.Files) {
		name := string(move.Path)
		place, kept := filepath.Join(top.Top, name), filepath.Join(top.Top, t.Stage, "old", fmt.Sprint(i))
		if move.New.isAt(place) {
			if err := os.Remove(place); err != nil {
				return err
			}
			if move.Old == nil {
				removeEmptyParents(top, name)
			}
		}
		if identify(kept) == nil {
			continue
		}
		if top.Obstacle(name) != "" || moveIn(kept, place) != nil {
			// The user has written there since. Both versions stay.
			aside := filepath.Join(top.Top, fmt.Sprintf("%s.before%s-%d", path.Base(name), t.Stage, i))
			if err := os.Rename(kept, aside); err != nil {
				return err
			}
			report.Say(report.Escape(fmt.Sprintf("%s has been changed since, so what it held before is in %s", place, aside)))
		}
	}
	for _, r := range t.Repositories {
		repository, err := openRepository(ctx, c.record.Share.Host, r.Path)
		if err != nil {
			continue // It has gone, and its branch with it.
		}
		if now, _ := repository.Optional("rev-parse", "--quiet", "--verify", cmp.Or(r.Branch, "HEAD")); now == r.NewHead {
			if err := c.moveHead(repository, r.Branch, r.NewHead, r.OldHead); err != nil {
				return err
			}
		}
	}
	return nil
}

// clearUp removes all that a transaction has staged, and last its journal.
func (c *Clone) clearUp(t *transaction) error {
	var errs []error
	for _, r := range t.Repositories {
		staged := t.stagedIndex(r)
		if lock := filepath.Join(r.GitDir, "index.lock"); sameFile(lock, staged) {
			errs = append(errs, os.Remove(lock))
		}
		errs = append(errs, os.RemoveAll(staged), os.RemoveAll(staged+".lock"))
	}
	if err := errors.Join(append(errs, os.RemoveAll(filepath.Join(c.record.Share.Host, t.Stage)))...); err != nil {
		return err
	}
	return os.Remove(c.path(journalName))
}
