package incoming

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"quoll/cli/internal/clone/internal/checkpoint"
	"quoll/cli/internal/clone/internal/workspace"
	"quoll/internal/git"
	"quoll/internal/policy/paths"
)

// These bound a repository's work beyond its base, and docs/clones.md lists them. A small pack can describe an
// enormous tree, so the one-shot fsd's limits on each pack are not enough.
const (
	maxCommits      = 100_000
	maxChangedPaths = 2_000_000
	maxChangedBytes = 32 << 30
	maxPathBytes    = 4096
	maxPathDepth    = 256
)

// checkStates refuses states that name an object that is missing or of another type, or that are over a limit.
func checkStates(s *checkpoint.Store, w *workspace.Workspace, states git.States) error {
	for _, state := range states {
		base, wentIn := s.Latest.Base.At(state.Path)
		if wentIn == state.MadeByGuest() || git.FormatOf(state.Work) != s.Record.Format {
			return fmt.Errorf("it has a repository at %q that is not the one that went in", state.Path)
		}
		// The one-shot fsd has seen to this, but these become arguments and paths outside any jail.
		if !git.AreIDs(slices.AppendSeq(state.Objects(), maps.Keys(state.LFS))) {
			return errors.New("it has something else in the place of an object's id")
		}
		if before, _ := s.Latest.States.At(state.Path); before.Equal(state) {
			continue
		}
		if state.Kind == git.Worktree {
			base = s.Latest.Base[0]
		}
		c := checker{w: w, partial: s.Record.Partial, types: map[string]string{}, uses: map[string]int64{}}
		if err := c.check(state, base); err != nil {
			return err
		}
	}
	return nil
}

// checker checks the state of one repository.
type checker struct {
	w       *workspace.Workspace
	partial bool

	// types has the type that each object must have, by its name.
	types map[string]string
	// uses counts the changed paths at which each blob is.
	uses         map[string]int64
	changedPaths int
}

func (c *checker) check(state, base git.State) error {
	if err := c.expectNamedBy(state); err != nil {
		return err
	}
	pairs, err := c.pairsToCompare(state, base)
	if err != nil {
		return err
	}
	if err := c.checkChanges(pairs); err != nil {
		return err
	}
	return c.checkObjects()
}

// expect notes the type that an object must have, for checkObjects.
func (c *checker) expect(name, objectType string) error {
	if earlier := c.types[name]; earlier != "" && earlier != objectType {
		return fmt.Errorf("it names %s as both a %s and a %s", name, earlier, objectType)
	}
	c.types[name] = objectType
	return nil
}

func (c *checker) expectNamedBy(state git.State) error {
	errs := []error{c.expect(state.Index, "tree"), c.expect(state.Work, "tree")}
	for _, id := range append([]string{state.Head}, state.Stashes...) {
		if id != "" {
			errs = append(errs, c.expect(id, "commit"))
		}
	}
	for name, id := range state.Refs {
		if strings.HasPrefix(name, "refs/tags/") {
			id += "^{commit}"
		}
		errs = append(errs, c.expect(id, "commit"))
	}
	for _, blob := range state.LFS {
		if blob != "" {
			errs = append(errs, c.expect(blob, "blob"))
		}
	}
	return errors.Join(errs...)
}

// pairsToCompare returns the input for `git diff-tree --stdin`. It compares the working tree and the index with the
// base's, and each new commit with its first parent.
func (c *checker) pairsToCompare(state, base git.State) (string, error) {
	baseWork := cmp.Or(base.Work, git.EmptyTree(c.w.Format))
	var pairs strings.Builder
	fmt.Fprintln(&pairs, baseWork, state.Work)
	fmt.Fprintln(&pairs, cmp.Or(base.Index, baseWork), state.Index)

	known := base.Commits()
	tips := slices.DeleteFunc(state.Commits(), func(id string) bool { return slices.Contains(known, id) })
	if len(tips) == 0 {
		return pairs.String(), nil
	}
	limit := fmt.Sprint("--max-count=", maxCommits+1)
	commits, err := c.w.Pipe(git.Revisions(tips, known), "rev-list", "--parents", limit, "--stdin")
	if err != nil {
		return "", err
	}
	if strings.Count(commits, "\n") > maxCommits {
		return "", fmt.Errorf("it has over %d new commits", maxCommits)
	}
	for line := range strings.Lines(commits) {
		ids := strings.Fields(line)
		fmt.Fprintln(&pairs, strings.Join(ids[:min(2, len(ids))], " "))
	}
	return pairs.String(), nil
}

// checkChanges checks each path in which the pairs differ. It reads them as a stream, since there may be no end.
func (c *checker) checkChanges(pairs string) error {
	reader, writer := io.Pipe()
	gitDone := make(chan error, 1)
	go func() {
		args := []string{"diff-tree", "--stdin", "--root", "--no-commit-id", "--no-renames", "-r", "-t", "-z"}
		gitDone <- c.w.Git(git.Command{Args: args, Stdin: strings.NewReader(pairs), Stdout: writer})
		_ = writer.Close() // Closing a pipe cannot fail.
	}()
	err := git.ReadChanges(reader, c.checkChange)
	_ = reader.Close() // This stops git, if it has more to print.
	gitErr := <-gitDone
	if err != nil {
		return err
	}
	return gitErr
}

func (c *checker) checkChange(change git.Change) error {
	c.changedPaths++
	//guard:checkpoint-paths
	if c.changedPaths > maxChangedPaths {
		return fmt.Errorf("it changes over %d paths", maxChangedPaths)
	}
	names := strings.Split(change.Path, "/")
	looksLikeDotGit := paths.Fold(names[len(names)-1]) == ".git"
	if change.New.Mode == "" || (change.New.Mode == git.ModeSubmodule && !looksLikeDotGit) {
		return nil
	}
	//guard:checkpoint-depth false && $
	tooDeep := len(names) > maxPathDepth
	if tooDeep || len(change.Path) > maxPathBytes {
		return fmt.Errorf("it has a path of over %d bytes or %d levels: %.100q",
			maxPathBytes, maxPathDepth, change.Path)
	}
	//guard:look-alikes-of-git
	if looksLikeDotGit {
		return fmt.Errorf("it has a path that some file systems take for .git: %.200q", change.Path)
	}
	if change.New.Mode == git.ModeTree {
		return c.expect(change.New.ID, "tree")
	}
	c.uses[change.New.ID]++
	return c.expect(change.New.ID, "blob")
}

// checkObjects makes sure that each object has the expected type, and bounds the size of the changed files.
func (c *checker) checkObjects() error {
	names := slices.Collect(maps.Keys(c.types))
	objects, err := c.w.Describe(names)
	if err != nil {
		return err
	}
	var size int64
	for i, object := range objects {
		name := names[i]
		// A partial clone can move a file whose contents it has never had.
		isUnfetchedBlob := object.Type == "" && c.partial && c.uses[name] > 0
		if object.Type != c.types[name] && !isUnfetchedBlob {
			return fmt.Errorf("it lacks the %s %s", c.types[name], name)
		}
		size += object.Size * c.uses[name]
		//guard:checkpoint-size
		if size > maxChangedBytes {
			return fmt.Errorf("its changed files take over %d GiB", maxChangedBytes>>30)
		}
	}
	return nil
}
