package apply

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"strings"

	"quoll/cli/internal/clone/internal/checkpoint"
	"quoll/cli/internal/clone/internal/hoststate"
	"quoll/cli/internal/clone/internal/workspace"
	"quoll/cli/internal/patch"
	"quoll/cli/internal/report"
	"quoll/internal/git"
	"quoll/internal/hint"
)

// View is one checkpoint's work, as the user is shown it and as it would be applied.
type View struct {
	// Number is the checkpoint's.
	Number int

	Commits []Commit
	// Files are the changes to the working tree. Those that the host's tools may run come first.
	Files []File
	// Committed are the changes that the commits hold and Files do not show.
	Committed []File
	Conflicts []Conflict

	// fingerprint changes whenever the checkpoint's work does.
	fingerprint string
	only        Selection
	// namedCommitted are the committed versions of the files that the selection names.
	namedCommitted []File
	plan           *plan
}

// Commit is one of the agent's commits. Submodule is the path of its repository, which is empty for the top one.
type Commit struct{ ID, Subject, Submodule string }

// File is the change to one file. Its paths are from the clone's top.
type File struct {
	git.Change
	patch.Count

	// RunByHost says that the file is protected, because the user's own tools may run it.
	RunByHost bool
	// Conflict is the reason why the change cannot be applied, if it cannot.
	Conflict string
	// Patch is empty unless patches were asked for.
	Patch string
}

// Patches says how much of each file's contents a view has.
type Patches int

const (
	// NoPatches has only the names and the counts of lines.
	NoPatches Patches = iota
	// TextPatches only says of a binary file that it differs.
	TextPatches
	// ExactPatches has binary files too, as `git apply` takes them.
	ExactPatches
)

// Request says what a view is to show.
type Request struct {
	// Number is a checkpoint's, or 0 for the latest.
	Number  int
	Only    Selection
	Patches Patches
	// Prefix starts each path in the patches.
	Prefix string
}

// NewView plans the apply of a checkpoint and describes it. host is nil if the user's repository has gone.
// The work can then still be shown, and has a conflict.
func NewView(s *checkpoint.Store, host *hoststate.Snapshot, request Request) (*View, error) {
	number := cmp.Or(request.Number, s.Record.Last().Number)
	shown, err := s.Load(number)
	if err != nil || !shown.Base.Equal(s.Latest.Base) {
		movedErr := fmt.Errorf("nothing was applied, since the clone of %s has moved on meanwhile", s.Name)
		return nil, errors.Join(err, hint.Wrapf(movedErr, "look again with `quoll diff %s`", s.Name))
	}
	p := &plan{conflicts: []Conflict{{".", "the repository is no longer in " + s.Record.Share.Host}}}
	if host != nil {
		p, err = newPlan(s, host, shown.States, request.Only)
		if err != nil {
			return nil, err
		}
	}
	w, err := s.Workspace()
	if err != nil {
		return nil, err
	}
	v := &View{
		Number:      number,
		Conflicts:   p.conflicts,
		fingerprint: fingerprint(shown.States),
		only:        request.Only,
		plan:        p,
	}
	b := viewBuilder{Request: request, view: v, store: s, host: host, w: w}
	for _, base := range s.Latest.Base {
		state, exists := shown.States.At(base.Path)
		if !exists || !checkpoint.HasWork(base, state) {
			continue
		}
		if err := b.addFiles(base, state); err != nil {
			return nil, err
		}
		if request.Only == nil {
			if err := b.addCommits(base, state); err != nil {
				return nil, err
			}
		}
	}
	v.markConflicts()
	slices.SortStableFunc(v.Files, protectedFirst)
	return v, nil
}

func fingerprint(states git.States) string {
	sum := sha256.New()
	for _, state := range states {
		if !state.MadeByGuest() {
			fmt.Fprintln(sum, state.Path, state.Head, state.Work)
		}
	}
	return hex.EncodeToString(sum.Sum(nil))
}

func (v *View) markConflicts() {
	reasons := map[string]string{}
	for _, conflict := range v.Conflicts {
		reasons[conflict.Path] = conflict.Reason
	}
	for i, file := range v.Files {
		v.Files[i].Conflict = cmp.Or(reasons[file.Path], reasons[file.OldPath])
	}
}

func protectedFirst(a, b File) int {
	switch {
	case a.RunByHost == b.RunByHost:
		return 0
	case a.RunByHost:
		return -1
	default:
		return 1
	}
}

// Log returns an escaped line for each of the last commits, after one that counts any earlier ones.
func (v *View) Log() []string {
	var lines []string
	earlier := max(0, len(v.Commits)-report.MaxLines)
	if earlier > 0 {
		lines = append(lines, report.Count(earlier, "earlier commit"))
	}
	for _, commit := range v.Commits[earlier:] {
		line := fmt.Sprintf("%.7s %.100s", commit.ID, commit.Subject)
		if commit.Submodule != "" {
			line += " (in " + commit.Submodule + ")"
		}
		lines = append(lines, report.Escape(line))
	}
	return lines
}

// viewBuilder adds the work in each repository to a view.
type viewBuilder struct {
	Request
	view  *View
	store *checkpoint.Store
	host  *hoststate.Snapshot
	w     *workspace.Workspace
}

// comparison is two trees of the repository at a path.
type comparison struct{ repository, from, to string }

func (b viewBuilder) addCommits(base, state git.State) error {
	commits, err := b.w.Log(state.Head, []string{base.Head})
	if err != nil {
		return err
	}
	for _, commit := range commits {
		subject, _, _ := strings.Cut(commit.Message, "\n")
		b.view.Commits = append(b.view.Commits, Commit{ID: commit.ID, Subject: subject, Submodule: base.Path})
	}
	return nil
}

func (b viewBuilder) addFiles(base, state git.State) error {
	// With a conflict nothing would be written, so the work is shown as it differs from the base.
	var st *step
	if len(b.view.Conflicts) == 0 {
		st = b.view.plan.stepFor(base.Path)
	}
	working, err := b.compareWorkingTrees(base, state, st)
	if err != nil {
		return err
	}
	workingChanges, err := b.w.Changes(working.from, working.to)
	if err != nil {
		return err
	}
	committed, err := b.compareCommitsOnly(base, state, st)
	if err != nil {
		return err
	}
	committedChanges, err := b.w.Changes(committed.from, committed.to)
	if err != nil {
		return err
	}
	protected, err := b.findProtected(state, slices.Concat(workingChanges, committedChanges))
	if err != nil {
		return err
	}
	if err := b.addWorking(working, protected); err != nil {
		return err
	}
	return b.addCommitted(committed, workingChanges, protected)
}

// addWorking describes the protected files apart from the rest, and with no search for renames. A rename would show
// none of a file's contents.
func (b viewBuilder) addWorking(working comparison, protected map[string]bool) error {
	middle, err := b.w.Pick(working.from, working.to, func(change git.Change) bool { return protected[change.Path] })
	if err != nil {
		return err
	}
	d := differ{w: b.w, patches: b.Patches, prefix: b.Prefix, protected: protected}
	protectedFiles, err := d.describe(comparison{working.repository, working.from, middle})
	if err != nil {
		return err
	}
	d.findRenames = true
	otherFiles, err := d.describe(comparison{working.repository, middle, working.to})
	if err != nil {
		return err
	}
	b.view.Files = slices.Concat(b.view.Files, protectedFiles, otherFiles)
	return nil
}

func (b viewBuilder) addCommitted(committed comparison, workingChanges []git.Change, protected map[string]bool) error {
	// An ordinary file that the agent has edited since its commit is shown once, as it is now.
	inWorkingTree := map[string]bool{}
	for _, change := range workingChanges {
		inWorkingTree[change.Path] = true
	}
	to, err := b.w.Pick(committed.from, committed.to, func(change git.Change) bool {
		return protected[change.Path] || !inWorkingTree[change.Path]
	})
	if err != nil {
		return err
	}
	d := differ{w: b.w, patches: min(b.Patches, TextPatches), prefix: b.Prefix, protected: protected}
	files, err := d.describe(comparison{committed.repository, committed.from, to})
	if err != nil {
		return err
	}
	for _, file := range files {
		if b.Only == nil {
			b.view.Committed = append(b.view.Committed, file)
		} else if slices.Contains(b.Only, file.Path) {
			b.view.namedCommitted = append(b.view.namedCommitted, file)
		}
	}
	return nil
}

// compareWorkingTrees compares the base with the selected part of the agent's working tree. If there is a step, the
// comparison has just the paths that it writes: the user may have made one of the agent's changes too, or have
// renamed a file that the agent has edited.
func (b viewBuilder) compareWorkingTrees(base, state git.State, st *step) (comparison, error) {
	selected, err := narrow(b.w, base, state, b.Only)
	if err != nil || st == nil {
		return comparison{base.Path, base.Work, selected.Work}, err
	}
	changes, err := b.w.Changes(base.Work, selected.Work)
	if err != nil {
		return comparison{}, err
	}
	written := map[string]git.Change{}
	for _, change := range st.writes {
		written[change.Path] = change
	}
	for _, change := range st.changes {
		if change.Old.Mode == git.ModeSubmodule || change.New.Mode == git.ModeSubmodule {
			written[change.Path] = change
		}
	}
	fromEdits, toEdits := git.Entries{}, git.Entries{}
	for _, change := range changes {
		if _, isWritten := written[change.Path]; !isWritten {
			toEdits[change.Path] = change.Old
		}
		delete(written, change.Path)
	}
	// What is left is written at a path that the agent did not change.
	for name, change := range written {
		fromEdits[name] = change.Old
		toEdits[name] = change.New
	}
	from, err := b.w.Edit(base.Work, fromEdits)
	if err != nil {
		return comparison{}, err
	}
	to, err := b.w.Edit(selected.Work, toEdits)
	return comparison{base.Path, from, to}, err
}

// compareCommitsOnly compares the user's head with the versions that the commits bring and that the agent's working
// tree does not have.
func (b viewBuilder) compareCommitsOnly(base, state git.State, st *step) (comparison, error) {
	before, after := base.Head, state.Head
	if st != nil && b.Only == nil {
		before, after = st.Host.Head, st.result.Head
	}
	if before == after {
		return comparison{}, nil
	}
	from, err := b.w.TreeOf(before)
	if err != nil {
		return comparison{}, err
	}
	to, err := b.w.TreeOf(after)
	if err != nil {
		return comparison{}, err
	}
	asInWorkingTree, err := b.committedAndUnedited(base, state)
	if err != nil {
		return comparison{}, err
	}
	to, err = b.w.Pick(from, to, func(change git.Change) bool { return !asInWorkingTree[change.Path] })
	return comparison{base.Path, from, to}, err
}

// committedAndUnedited returns the paths that the agent's commits change, and that it has not edited since.
func (b viewBuilder) committedAndUnedited(base, state git.State) (map[string]bool, error) {
	baseHead, err := b.w.TreeOf(base.Head)
	if err != nil {
		return nil, err
	}
	agentHead, err := b.w.TreeOf(state.Head)
	if err != nil {
		return nil, err
	}
	committed, err := b.w.Changes(baseHead, agentHead)
	if err != nil {
		return nil, err
	}
	uncommitted, err := b.w.Changes(agentHead, state.Work)
	if err != nil {
		return nil, err
	}
	found := map[string]bool{}
	for _, change := range committed {
		found[change.Path] = true
	}
	for _, change := range uncommitted {
		delete(found, change.Path)
	}
	return found, nil
}
