package apply

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"quoll/cli/internal/clone/internal/checkpoint"
	"quoll/cli/internal/clone/internal/hostrepo"
	"quoll/cli/internal/clone/internal/merge"
	"quoll/cli/internal/clone/internal/publish"
	"quoll/cli/internal/clone/internal/workspace"
	"quoll/cli/internal/config"
	"quoll/cli/internal/filetxn"
	"quoll/cli/internal/report"
	"quoll/cli/internal/store"
	"quoll/internal/git"
)

// Outcome is what an apply has done.
type Outcome struct {
	Commits, Files int
	// Branch is where the commits are.
	Branch string
	Signed bool
	// NotRun are the programs in the project whose filters the files did not go through.
	NotRun []string
	// Before are the refs that hold the user's uncommitted versions of the files that were changed.
	Before []string
}

// String describes the outcome, such as "2 commits on main, and 3 changed files".
func (o Outcome) String() string {
	files := report.Count(o.Files, "changed file")
	if o.Commits == 0 {
		return files
	}
	noun := "commit"
	if o.Signed {
		noun = "signed commit"
	}
	return fmt.Sprintf("%s on %s, and %s", report.Count(o.Commits, noun), o.Branch, files)
}

// Stage prepares the changes that a view shows, for filetxn.Commit. It returns no part if nothing is to change.
// The view must have passed CheckApplicable, and the store must stay open from NewView until MarkApplied.
func Stage(s *checkpoint.Store, decision store.Decision, v *View) ([]filetxn.Part, Outcome, error) {
	outcome := Outcome{Commits: len(v.Commits), Files: len(v.Files), Branch: hostrepo.BranchName(v.plan.hostBranch)}
	if len(v.plan.steps) == 0 {
		return nil, outcome, nil
	}
	w, err := s.Workspace()
	if err != nil {
		return nil, outcome, err
	}
	for _, st := range v.plan.steps {
		if err := publish.ExportLFS(s, st.repo, st.Agent); err != nil {
			return nil, outcome, err
		}
		if err := st.exportCommits(s, w, &outcome); err != nil {
			return nil, outcome, err
		}
		if err := st.backUpUncommitted(s, w, &outcome); err != nil {
			return nil, outcome, err
		}
		if len(st.writes) > 0 {
			outcome.NotRun = config.Union(outcome.NotRun, st.repo.FilterPrograms...)
		}
	}
	entry, err := s.Write(advanceBase(s.Latest, v.plan), "apply")
	if err != nil {
		return nil, outcome, err
	}
	t, err := prepare(s, decision, v.plan.steps, entry)
	if err != nil {
		return nil, outcome, err
	}
	return []filetxn.Part{t}, outcome, nil
}

// advanceBase returns a checkpoint whose base has the work that a plan applies.
func advanceBase(c checkpoint.Checkpoint, p *plan) checkpoint.Checkpoint {
	c.Base = slices.Clone(c.Base)
	for i := range c.Base {
		base := &c.Base[i]
		st := p.stepFor(base.Path)
		if st == nil {
			continue
		}
		base.Head = st.Agent.Head
		base.Index = st.Agent.Index
		base.Work = st.Agent.Work
		if base.Path != "" {
			continue
		}
		c.Twin = st.result.AgentTip
		if c.Twin == base.Head {
			c.Twin = ""
		}
	}
	return c
}

// MarkApplied records that what a view shows has been applied. It must follow the commit of Stage's parts.
func MarkApplied(s *checkpoint.Store, v *View) error {
	for _, st := range v.plan.steps {
		st.repo.MakeSubmoduleDirs(git.NewEntries(st.changes))
	}
	// Naming a file also accepts the version of it that a commit holds.
	for _, file := range v.namedCommitted {
		s.Record.Reviewed = append(s.Record.Reviewed, file.version())
	}
	if v.only == nil {
		s.Record.Diffed = ""
		s.Record.Reviewed = nil
	}
	return s.Save()
}

// exportCommits gives the user's repository the objects of the step's commits and index.
// It signs the commits if the user's git would.
func (st *step) exportCommits(s *checkpoint.Store, w *workspace.Workspace, outcome *Outcome) error {
	if !st.movesHead() {
		return nil
	}
	staged, err := w.Changes(st.Host.Index, st.result.Index)
	if err != nil {
		return err
	}
	wanted := append(newBlobs(staged), st.result.Head)
	known := slices.Concat(st.Host.Commits(), st.Base.Commits())
	if err := publish.Export(s, st.repo.Checkout, wanted, known); err != nil {
		return err
	}
	commits, err := w.Log(st.result.Head, st.Host.Commits())
	if err != nil {
		return err
	}
	// A submodule's commits keep their ids, since the commits above them name those.
	if len(commits) == 0 || st.Base.Path != "" || !st.repo.SignsCommits() {
		return nil
	}
	outcome.Signed = true
	return st.sign(s, commits)
}

// sign replaces the result's commits with signed copies, and imports those for the next checkpoint.
func (st *step) sign(s *checkpoint.Store, commits []git.Commit) error {
	signed := merge.Rewritten{}
	for _, commit := range commits {
		id, err := st.repo.Sign(commit, signed.GetAll(commit.Parents))
		if err != nil {
			return fmt.Errorf("a commit could not be signed: %w", err)
		}
		signed[commit.ID] = id
	}
	st.result.Head = signed.Get(st.result.Head)
	st.result.AgentTip = signed.Get(st.result.AgentTip)
	checkout, _, err := s.ScratchCheckout(st.repo)
	if err != nil {
		return err
	}
	return s.Import(checkout, []string{st.result.Head}, st.Host)
}

// backUpUncommitted commits, under a ref of Quoll's, the user's uncommitted versions of the files that the step
// replaces. The agent may have stashed or cleaned away those changes, and git would have no other copy.
func (st *step) backUpUncommitted(s *checkpoint.Store, w *workspace.Workspace, outcome *Outcome) error {
	overwritten := map[string]bool{}
	for _, change := range st.writes {
		overwritten[change.Path] = change.Old.IsFile()
	}
	committed, err := w.TreeOf(st.Host.Head)
	if err != nil {
		return err
	}
	tree, err := w.Pick(committed, st.Host.Work, func(change git.Change) bool { return overwritten[change.Path] })
	if err != nil || tree == committed {
		return err
	}
	message := "Your uncommitted changes before an apply of " + s.Name
	commit, err := w.WriteCommit(workspace.NewCommit(tree, []string{st.Host.Head}, st.Identity, message, time.Now()))
	if err != nil {
		return err
	}
	if err := publish.Export(s, st.repo.Checkout, []string{commit}, st.Host.Commits()); err != nil {
		return err
	}
	ref, err := publish.SetRef(s, st.repo, publish.PrivateRef(s.Name, "before-apply"), commit)
	if err != nil {
		return err
	}
	name := strings.TrimPrefix(ref, "refs/")
	if st.Base.Path != "" {
		name += " in " + st.Base.Path
	}
	outcome.Before = append(outcome.Before, name)
	return nil
}

func newBlobs(changes []git.Change) []string {
	var ids []string
	for _, change := range changes {
		if change.New.IsFile() {
			ids = append(ids, change.New.ID)
		}
	}
	return ids
}
